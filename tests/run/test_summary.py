from repro.run.summary import summarise


def summary_of(tmp_path, step_times, extra="", tokens_per_step=4000):
    """A log as the trainer writes it, with running means."""
    lines = []
    for n in range(1, len(step_times) + 1):
        elapsed = sum(step_times[:n])
        tokens = f" | tokens per sample: {tokens_per_step * n * 1000 / elapsed}" if tokens_per_step else ""
        lines.append(
            f"iteration {n:8d}/ 1000 | loss: 1.9E+00{extra} | elapsed time per iteration: {elapsed / n:.2f}{tokens}"
        )
    (tmp_path / "log").write_bytes(b"\xff binary\n" + "\n".join(lines).encode())
    return summarise(str(tmp_path / "log"), 8)


def test_fields_are_read_by_label(tmp_path):
    assert summary_of(tmp_path, [2000] * 3, extra=" | grad norm: 2.5E+00")[:4] == [
        "Elapsed Time Per iteration: 2000.0",
        "Average Samples per Second: 4.000",
        "Consumed Tokens per Second: 8000.000",
        "True Tokens per Second: 2000.000",
    ]


def test_the_last_line_is_free_of_warm_up_and_rounding(tmp_path):
    lines = summary_of(tmp_path, [60_000] + [500.04] * 149 + [9999] * 50)
    assert float(lines[0].split()[-1]) > 1000
    assert lines[-1] == "After warm-up (iterations 52 to 150): 500.04 ms/iteration, 15.999 samples/s, 7999.3 tokens/s"


def test_token_lines_need_token_figures(tmp_path):
    assert not [line for line in summary_of(tmp_path, [100] * 3, tokens_per_step=0) if "oken" in line]
