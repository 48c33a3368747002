import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.masking.redactor import Redactor, Secrets

LOG = b"step 123456 loss 0.123456\nacc 0.123456 of 1234567\nthe pin is 123456\nend 123456"


@given(st.integers(1, len(LOG)))
def test_a_numeric_secret_alters_no_result(size):
    redactor = Redactor(Secrets(["123456"]))
    output = b"".join(redactor.feed(LOG[start : start + size]) for start in range(0, len(LOG), size))
    assert output + redactor.rest() == LOG.replace(b"is 123456", b"is ***").replace(b"end 123456", b"end ***")


@pytest.mark.parametrize(
    "line", ["export 'DB_PASS=hunter two2'", "DB_PASS='hunter two2'", "db --password 'hunter two2'"]
)
def test_a_secret_with_a_space_is_masked_whole_where_bash_echoes_it(line):
    output = Redactor(Secrets()).feed(f"++ {line}\nit is hunter two2\n".encode())
    assert b"two2" not in output and b"hunter" not in output
