"""What columns are usually called. A name is only ever one piece of evidence, beside the cells."""

import re
from collections.abc import Sequence

DATE_NAME = re.compile(
    r"(?i)ds|dt|ts|date.?time|time.?stamp.*|date|time|datum|fecha|zeit|zeitstempel|.*[ _](date|ts)"
    r"|year.?(week|month)|yyyy.?mm(.?dd)?"
)
COUNT_NAME = re.compile(
    r"(?i)t|year|jahr|año|année|month|quarter|week|day|hour|period|step|time.?(step|idx|index)|unix.*"
    r"|time.period|nth (hour|day|week|month)|time ?[(\[_]m?s.?"
)
END_NAME = re.compile(
    r"(?i)(^|[\W_]|date|time|period|interval)(end|until|to|stop|bis|ende|fin|hasta)($|[\W_]|date|time)"
)
TIME_WORD = re.compile(r"(?i)date|datum|fecha|time|zeit|hour|heure|hora")
# The time that a row is about, and when it was written or acted on.
SUBJECT_NAME = re.compile(r"(?i)(target|valid|delivery)?[ _]?(date|date.?time)|(target|valid)[ _]?time")
BOOKKEEPING_NAME = re.compile(r"(?i)publish|update|modif|revis|changed|insert|ingest|export|ship|due|closed")
SERIES_ID_NAMES = ("unique_id", "item_id", "id")  # as Nixtla, GluonTS and Chronos write them
TARGET_NAMES = ("y", "target")
ID_NAME = re.compile(
    r"(?i)(unique|ts|u)?[ _.-]?id|name|(item|series|sensor|station|site|store|shop|device|host|meter|product"
    r"|sku|location|region|country|city|ticker|symbol|dept|department|building|machine|variable|metric|entity)"
    r"([ _.-]?(id|name|code|nbr|key))?"
)
PRODUCT_NAME = re.compile(  # only in a log are these surely ids
    r"(?i)stock[ _]?code|(item|product[oe]?|produ[ik]t|produto|arti[ck]le|artikel|art[ií]culo)"
    r"[ _.-]?(id|name|code|no|nr|number|nummer)?\.?"
)
IDENTIFIER_NAME = re.compile(r"(?i:(^|[ _.-])id)$|[a-z]I[Dd]$")
# These are measurements if they vary (a sunspot number), and describe the series if they do not.
DESCRIPTION_NAME = re.compile(
    r"(?i).*(name|code|number|nummer|serial|[ _.-](no|nr|num|key)\.?)( \(.*\))?"
    r"|zip|lat(itude)?|lon(gitude)?|lng|elev(ation)?|alt(itude)?|account|duration"
)
# These say what state a thing is in, not which thing it is.
STATE_NAME = re.compile(
    r"(?i).*(status|flag|quality|weather|condition|season|holiday|promo|event|phase|regime|mode|shift|tariff"
    r"|version|firmware|comment|remark|note|split|day|month).*"
)
ROW_NUMBER_NAME = re.compile(
    r"(?i)#0|unnamed: 0|index|__index_level_0__|id|row|rownames|record|instant|obs"
    r"|(s[lr]?\.? ?)?no\.?|nr\.?|#"
)
TOTAL = re.compile(r"(?i)\W*(grand |sub)?(totals?|sum|summe|gesamt|average|mean|source|notes?)\b.*")
# These are matched against the words of a name, so that `discount` is no count.
TALLY_WORDS = {  # what adds up, and is 0 where nothing happened
    "sales", "sold", "units", "quantity", "qty", "demand", "orders", "revenue", "turnover", "amount", "count",
    "purchases", "bookings", "transactions", "tickets", "downloads", "signups", "visits", "visitors", "views",
    "pageviews", "clicks", "hits", "sessions", "calls", "menge", "anzahl", "umsatz", "absatz", "betrag",
    "ventes", "quantité", "montant", "ventas", "cantidad", "unidades", "importe", "vendas", "money",
    "spend", "cost", "quantidade",
}  # fmt: skip
VAGUE_WORDS = {"amount", "count", "total"}  # tallies that instruments report too
LEVEL_WORDS = {  # what is still there when nothing happens
    "price", "unitprice", "preis", "prix", "precio", "rate", "percent", "balance", "saldo", "stock",
    "inventory", "level", "temp", "temperature", "pressure", "humidity", "age", "rating", "lat", "latitude",
    "lon", "lng", "longitude",
}  # fmt: skip
METER_WORDS = {"sensor", "meter", "station", "reading", "kwh", "mwh", "kw", "mw", "power", "load", "speed"}
RECORD_WORDS = {  # as a name's last word, they make its numbers labels of a log's rows
    "order", "invoice", "receipt", "transaction", "ticket", "booking", "customer", "client", "user",
    "session", "account", "status", "zip", "postcode", "no", "nr", "num", "number", "code", "key", "ref",
    "type", "nummer", "rechnung", "kunde", "factura", "pedido", "cliente", "facture", "commande",
}  # fmt: skip
WORD = re.compile(r"[kM]Wh?|[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
COMPOUND_END = re.compile(r"(menge|anzahl|umsatz|betrag|preis|nummer|nr)\b")  # German joins its words


def words(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(COMPOUND_END.sub(r" \1", name))]


def is_level(name: str) -> bool:
    return not LEVEL_WORDS.isdisjoint(found := words(name)) and "total" not in found


def is_tally(name: str) -> bool:
    return name.lower() == "total" or (not TALLY_WORDS.isdisjoint(words(name)) and not is_level(name))


def leading(values: Sequence[str]) -> str:
    """The value column by which a table's absent rows are judged."""
    return next(filter(is_tally, values[:100]), values[0])
