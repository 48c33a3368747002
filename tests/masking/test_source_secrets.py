"""Credentials in the forms that source and config files give them, and the code that only looks like them."""

import pytest

from repro.masking.secrets import mask_changes, mask_source, private_file_secrets

VALUE = "plum-Tree-77"
CODE = [
    'os.environ.setdefault("MLFLOW_TRACKING_PASSWORD", "@")',
    'x = os.getenv("DB_PASSWORD", "@")',
    "x = os.environ.get(\n    'DB_PASSWORD',\n    default='@',\n)",
    'x = os.getenv("API_TOKEN") or "@"',
    'password = os.getenv("DB", "@")',
    'password = args.password or "@"',
    'x = config.get("password", "@")',
    'API_KEY = (\n    "@"\n)',
    'API_KEY = (\n    "@"\n    "@"\n)',
    'API_KEY = \\\n    "@"\n',
    'SECRET = """\n@\n"""\n',
    'settings = {\n    "password":\n        "@",\n}',
    'password: str = field(default="@")',
    'parser.add_argument(\n    "--api-key",\n    type=str,\n    default="@",\n)',
    'flags.DEFINE_string("db_password", "@", "The password")',
    'DSN = "host=db user=me password=@ dbname=x"',
    'connect("Server=db;Uid=me;Pwd=@;")',
    'smtp.login("me", "@")',
    'smtp.login(\n    user,\n    "@",\n)',
    'get(url, auth=("me", "@"))',
    'session.auth = HTTPBasicAuth(user, "@")',
    'connect(pwd="@")',
    '#define DB_PASSWORD "@"\n',
]
CONFIGS = [
    "env:\n  - name: WANDB_API_KEY\n    value: @\n",
    '{"env": [{"name": "DB_PASSWORD", "value": "@"}]}',
    '{"name":"DB_PASSWORD","value":"@"}',
    "password: >-\n  @\n",
    "password:\n  @\n",
    "password: @\n",
    "password: ${oc.env:DB_PASSWORD,@}\n",
    "ENV DB_PASSWORD @\n",
    "<password>@</password>",
]
ORDINARY = """
rows = sorted(rows, key=lambda row: row["loss"], reverse=True)
eos_token = config.get("eos_token", "</s>")
pad_token = (
    "[PAD]"
)
token = vocabulary.get("token", "unknown")
user = parser.get("credentials", "user_name")
token = os.getenv("HF_TOKEN", "")
home = os.getenv("HF_TOKEN_PATH", "/run/secrets/hf")
REVISION = "3f9a1c7e5b2d4086a1f3c5e7092b4d6f8a0c1e35"
COMMIT = (
    "3f9a1c7e5b2d4086a1f3c5e7092b4d6f8a0c1e35"
)
DSN = f"host={host} password={password}"
OTHER = "host=%s password=%s" % (host, password)
NO_TOKEN = (
    "Log in first, or pass a token."
)
smtp.login(user, password)
HEADER_X_ACCESS_TOKEN = "X-Access-Token"
SPLIT_PAT = r"[#%&]+|[a-z]+"
raise ValueError("pass token=True or password=None")
if name == "password": print("yes")
"""
ORDINARY_CONFIG = """
- name: HF_TOKEN
  valueFrom:
    secretKeyRef: {name: hub, key: token}
- name: MAX_TOKENS
  value: "4096"
- name: API_KEY
  value: ${API_KEY}
credentials:
  - file
secret:
  secretName: hub
pad_token: end of text
"""


@pytest.mark.parametrize(("path", "form"), [*(("a.py", form) for form in CODE), *(("a.yaml", one) for one in CONFIGS)])
def test_a_credential_is_masked_and_nothing_else(path, form):
    assert mask_source(form.replace("@", VALUE), path) == form.replace("@", "***")


def test_a_password_of_several_words():
    assert mask_source("password: correct horse battery  # old\n", "a.yaml") == "password: ***  # old\n"


@pytest.mark.parametrize(("path", "text"), [("a.py", ORDINARY), ("a.yaml", ORDINARY_CONFIG)])
def test_ordinary_text_stays(path, text):
    assert mask_source(text, path) == text


def test_both_versions_of_a_diff_are_masked():
    diff = "@@ -1,2 +1,2 @@\n - name: DB_PASSWORD\n-  value: {}\n+  value: {}\n"
    assert mask_changes(diff.format("banana", "cherry"), "a.yaml") == diff.format("***", "***")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "# keys\nMODEL=Llama-3.1-8B\nMAX_TOKENS=4096\nexport DB_PASSWORD='@'  # old\r\n"),
        (".env", "\ufeffOSS_SK=@\n"),
        (".env", "DATABASE=postgres://me:@\0db/x"),
        (".netrc", "machine host\n  login me\n  password @\n"),
        (".pgpass", "db:5432:*:me:@\n"),
        ("db.password", "@\n"),
        ("credentials", "[default]\nregion = us-east-1\naws_secret_access_key = @\n"),
        ("kaggle.json", '{\n  "username": "me",\n  "key": "@"\n}'),
    ],
)
def test_the_secret_of_a_private_file(name, text):
    assert private_file_secrets(text.replace("@", VALUE).replace("\0", "@"), name) == {VALUE}
