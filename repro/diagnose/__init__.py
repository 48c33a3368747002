"""Why a run hung, crashed or gave a NaN."""
