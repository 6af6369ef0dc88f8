"""Recognises numbers that are written with a currency or a unit, and so are no categories."""

_SYMBOL = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪])"
_CURRENCIES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|"
    "MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_MONEY = rf"(?:{_SYMBOL}|(?i:{_CURRENCIES}|fr\.|kr\.?|rs\.?|zł))"
_UNITS = (
    r"%|°[CF]?|(?i:sq\.? ?(?:m|ft)|[ck]?m[23²³]|ft[2²]?|qm|acres?|ha|[cmk]m|mi|miles|[km]g|lbs?|"
    r"oz|ml|cc|kwh?|hp|mph|mpg|km/h)"
)
_NUMBER = r"[0-9][0-9.,'\s\xa0\x{202f}]*"

# Plainly an amount: with a currency, a known unit, or a fraction and any short word.
AMOUNT = (
    rf"^[(+-]?(?:{_MONEY}[\s\xa0]?-?{_NUMBER}[kKM]?|{_NUMBER}(?:{_MONEY}|{_UNITS})"
    r"|[0-9]+[.,][0-9]+\s?\pL\S{0,7})\)?$"
)
# "3 rooms" is as likely a category, unless the column has very many such values.
COUNT_OF_SOMETHING = rf"^{_NUMBER}\s\pL\S*$"
