import logging

log = logging.getLogger("pgl")
