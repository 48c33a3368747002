from hypothesis import given
from hypothesis import strategies as st

from repro.masking.redactor import Redactor, Secrets

LOG = b"step 123456 loss 0.123456\nacc 0.123456 of 1234567\nthe pin is 123456\nend 123456"


@given(st.integers(1, len(LOG)))
def test_a_numeric_secret_alters_no_result(size):
    redactor = Redactor(Secrets(["123456"]))
    output = b"".join(redactor.feed(LOG[start : start + size]) for start in range(0, len(LOG), size))
    assert output + redactor.rest() == LOG.replace(b"is 123456", b"is ***").replace(b"end 123456", b"end ***")
