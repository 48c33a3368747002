__version__ = __build_type__ = __git_sha1__ = __git_date__ = "stand-in"
