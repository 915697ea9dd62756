import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.base.encoding import SAMPLE_BYTES, decode, encoding_of

# For each usual encoding, phrases in the languages that it is used for.
PHRASES = [
    ("cp1252", "La réunion est reportée à jeudi|Vérifiez l’adresse de livraison|Hélène Lefèvre|Échec de la connexion"),
    ("cp1252", "Die Rechnung ist überfällig|Bitte Größe wählen|Jürgen Müller|Änderungen wurden übernommen"),
    ("cp1252", "El pedido llegará mañana|¿Cuál es la dirección?|José Muñoz|No se encontró la página"),
    ("cp1252", "A reunião começa às nove|Não foi possível guardar|João Gonçalves|Informações do usuário"),
    ("cp1252", "Tea at £12.50|It’s “done” – at last|© 2024 Acme, 20°C|Total: 45 €"),
    ("cp1250", "Zamówienie zostało wysłane|Proszę podać hasło|Michał Wiśniewski|Błąd połączenia z bazą"),
    ("cp1250", "Objednávka byla přijata|Zadejte prosím své příjmení|Jiří Dvořák|Uložení se nezdařilo"),
    ("cp1251", "Заказ отправлен покупателю|Введите новый пароль|Иван Петров|Не удалось открыть файл"),
    ("cp1253", "Η παραγγελία στάλθηκε σήμερα|Δώστε τον κωδικό σας|Νίκος Παπαδάκης|Το αρχείο δεν βρέθηκε"),
    ("cp1254", "Siparişiniz yola çıktı|Lütfen şifrenizi değiştirin|Ayşe Yılmaz|Bağlantı kurulamadı"),
    ("cp1255", "ההזמנה נשלחה היום|נא להזין סיסמה חדשה|דוד כהן|הקובץ לא נמצא"),
    ("cp1256", "تم إرسال الطلب اليوم|أدخل كلمة المرور|محمد أحمد|تعذر فتح الملف"),
    ("cp932", "注文を発送しました|パスワードを入力してください|山田太郎|ファイルが見つかりません"),
    ("gbk", "订单已经发出|请输入新的密码|王小明|找不到这个文件"),
    ("cp950", "訂單已經寄出|請輸入新的密碼|陳大文|找不到這個檔案"),
    ("cp949", "주문이 발송되었습니다|비밀번호를 입력하세요|김민수|파일을 찾을 수 없습니다"),
]
FORMS = [
    "{0}\n{1}\n",
    "id,note,amount\r\n1,{0},12.50\r\n2,{1},7.00\r\n",
    '#include <stdio.h>\n/* {0} */\nint main(void) {{\n    printf("{1}");\n    return 0;\n}}\n',
    "[general]\r\nversion=2\r\ntitle={0}\r\nenabled=true\r\n",
    "1\n00:00:01,000 --> 00:00:02,500\n{0}\n\n2\n00:00:03,000 --> 00:00:04,000\n{1}\n",
    "2024-03-01 12:00:01 INFO request handled in 12 ms\n" * 20 + "2024-03-01 12:00:02 WARN {0}\n",
]


def short_files():
    chance = random.Random(1)
    for codec, phrases in PHRASES:
        for form in FORMS * 4:
            yield codec, form.format(*chance.sample(phrases.split("|"), 2))


def test_few_short_files_are_misread():
    files = list(short_files())
    misread = [(codec, text) for codec, text in files if decode(text.encode(codec)) != text]
    assert len(files) > 300
    assert len(misread) <= 0.08 * len(files)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_no_unicode_file_is_misread(codec):
    assert [text for _, text in short_files() if decode(text.encode(codec)) != text] == []


@given(
    st.sampled_from(["", "BM", "MZ", "ID3", "+ADw-", "~{", "# coding: cp1251\n", '<meta charset="gbk">', "\x1b[1m"]),
    st.text(st.characters(codec="utf-8", exclude_characters="\0\x1b\ufeff")),
    st.sampled_from([1, 400]),
)
def test_any_utf8_is_read_as_that(start, text, times):
    assert encoding_of((start + text * times).encode()).codec == "utf-8"


@pytest.mark.parametrize("cut", range(1, 6))
def test_a_part_may_end_inside_a_character(cut):
    assert encoding_of(b"a" * SAMPLE_BYTES + "汉字".encode()[:cut], whole=False).codec == "utf-8"


@pytest.mark.anyio
async def test_a_named_encoding_holds_for_edits_and_writes(tools, ws):
    (ws / "a").write_bytes("Grüße\n".encode() * 30 + b"caf\xe9\n")
    assert not (await tools.edit_file(path="a", old="ß", new="ſ", replace_all=True, encoding="utf-8")).failed
    assert (ws / "a").read_bytes() == "Grüſe\n".encode() * 30 + b"caf\xe9\n"
    assert not (await tools.write_file(path="b", content="Ł 5\n", encoding="cp1250")).failed
    assert not (await tools.write_file(path="b", content="żółw\n", append=True, encoding="cp1250")).failed
    assert (await tools.edit_file(path="b", old="5", new="汉", encoding="cp1250")).failed
    assert (ws / "b").read_bytes() == "Ł 5\nżółw\n".encode("cp1250")
