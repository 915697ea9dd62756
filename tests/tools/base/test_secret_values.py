import pytest

from tools.base.secret_values import secret_values


@pytest.mark.parametrize(
    "content",
    [
        b'{"port": 80, "debug": true, "db": {"password": "hunter22"}}',
        b'"port": 80, "password": "hunter22"',
        b"db: {port: 80}\nlogin: \n  {port: 80, password: hunter22}",
        b"DB_PASS_2=hunter22\r\nKEY_PREFIX=ordinary\r\nAUTH_METHOD=ordinary",
        b"STRIPE_KEY_LIVE=`hunter22`",
        "DB_PASSWORD=hunter22".encode("utf-8-sig"),
        "DB_PASSWORD=hunter22\r\n".encode("utf-16"),
    ],
)
def test_a_value_is_found_however_the_file_is_laid_out_or_saved(content):
    assert secret_values(content) == {"hunter22"}


def test_a_bare_value_may_hold_commas():
    assert secret_values(b"PASSWORD=hunter,two{") == {"hunter,two{"}
