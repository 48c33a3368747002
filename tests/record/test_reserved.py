from repro.plan import Plan
from repro.record.store import Store
from repro.run.recording.recorder import Recorder


def test_a_reserved_record_is_listed_only_once_it_is_written(tmp_path):
    store = Store(tmp_path, {}).reserving(["20260101-000000-abcdef"], shared=False)
    assert store.listing() == ([], {})
    recorder = Recorder(store, Plan("go.sh", ()), {}, set(), shared=False)
    recorder.start(["run", "go.sh"], {})
    recorder.finish("succeeded", 0, {})
    assert [run.id for run in store.listing().runs] == ["20260101-000000-abcdef"]
    assert not (store.reserved / "reserved").exists()
