"""Text as people and spreadsheets type it is read as the clean values are, or refused by name."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastnn import tabular_pipeline
from fastnn.tabular._reader import TableReader

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
AMOUNTS = np.append(RNG.uniform(-99, 999, 97), [1234.5, -45000, 1234567.89]).round(2)
WHOLE = np.append(RNG.integers(999, size=97), [1200, 45001, 3456])
TIMES = pd.Series(pd.date_range("2020-01-01 00:05", periods=90, freq="79h"))
NEW_YORK = TIMES.dt.tz_localize("America/New_York")
GERMAN = str.maketrans(",.", ".,")


def frame(values):
    return pd.DataFrame({"culprit": values})


def fitted(values):
    return pickle.loads(pickle.dumps(TableReader().fit(frame(values))))


def numbers(values, reader=None):
    read = reader.read if reader else TableReader().fit_read
    return read(frame(values)).numbers


def labels(reader, values):
    return [[*reader.labels_[0], None][code] for code in reader.read(frame(values)).codes[:, 0]]


def assert_as_clean(texts, clean):
    expected = numbers(clean)
    assert_array_equal(numbers(texts), expected)
    assert_array_equal(numbers(texts[::-1]), expected[::-1])
    assert_array_equal(TableReader().fit_read(pl.DataFrame({"c": list(texts)})).numbers, expected)
    reader = fitted(texts)
    assert_array_equal(numbers(clean, reader), expected)
    assert_array_equal([numbers([text], reader)[0] for text in texts], expected)


def assert_refused(new, train=None, cause=""):
    reader = None if train is None else fitted(train)
    with pytest.raises(ValueError, match=f"'culprit'.*{cause}"):
        numbers(new, reader)


MONEY = [
    "{:,.2f}".format,
    "{:,}".format,
    "${:.2f}".format,
    "{:,.2f} €".format,
    "USD {:,.2f}".format,
    "R$ {:.2f}".format,
    " {:+.9E} ".format,
    lambda x: f"{x:.2f}".replace(".", ","),
    lambda x: f"{x:,.2f}".translate(GERMAN),
    lambda x: f"{x:,.2f}".replace(",", "\u202f").replace(".", ","),
    lambda x: f"{x:,.2f}".replace(",", "'"),
    lambda x: f"{x}".replace("-", "−"),
    lambda x: f"{x}".translate(str.maketrans("0123456789", "０１２３４５６７８９")),
    lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
    lambda x: f"-£{-x}" if x < 0 else f"{x}",
    lambda x: f"{-x}-" if x < 0 else f"{x}",
]


@pytest.mark.parametrize("spell", MONEY)
def test_amounts(spell):
    texts = [spell(x) for x in AMOUNTS]
    assert_as_clean(texts, AMOUNTS)
    assert_array_equal(numbers(texts, fitted(AMOUNTS))[:, 0], AMOUNTS)


@pytest.mark.parametrize("unit", [" kg", "km/h", " °C", " m²", " sq ft", " months"])
def test_units(unit):
    assert_as_clean([f"{x}{unit}" for x in AMOUNTS], AMOUNTS)


@pytest.mark.parametrize("separator", [",", ".", " "])
def test_whole_amounts_of_which_few_have_thousands(separator):
    assert_as_clean([f"{n:,}".replace(",", separator) for n in WHOLE], WHOLE)


@pytest.mark.parametrize(
    ("texts", "clean"),
    [
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.250", "2.125"], [1.25, 2.125]),
        (["12,500", "99,000"], [12500, 99000]),
        (["1 year", "2 years"], [1, 2]),
        (["38:31:05", "0:30", "1:05 PM"], [138665, 1800, 47100]),
        (["TRUE", "false", "True"], [1, 0, 1]),
        (["1", "n/a", "#DIV/0!", "-", "2", "-inf"], [1, np.nan, np.nan, np.nan, 2, -np.inf]),
        (["0012", "0345", "6789"], [12, 345, 6789]),
    ],
)
def test_other_numbers(texts, clean):
    assert_as_clean(texts, clean)


@pytest.mark.parametrize(
    ("new", "train", "cause"),
    [
        (["1.5", "2,5", "1,234"], None, "decimal mark"),
        (["1.234", "5"], None, "decimal mark"),
        (["1.250", "2.718", "-1"], None, "decimal mark"),
        (["1.250", "2.718", "999"], None, "decimal mark"),
        (["1,234"], AMOUNTS, "decimal mark"),
        (["998", "999", "1.200"], WHOLE, "decimal mark"),
        ([12.5], ["12,500", "99,000"], "other scale"),
        ([12500], ["12.500", "99.000"], "other scale"),
        (["red", "green"], [12.5, 13], "red"),
        (["12,5", "1,234"], ["12.5", "13"], "decimal mark"),
        (["12 lb"], ["12 kg", "13 kg"], "'kg'.*12 lb"),
        (["€12"], ["$12", "$13"], "€12"),
        ([0.12], ["12%", "13%"], "'%'"),
        (["12%"], [0.12, 0.13], "12%"),
        (["1.2M"], AMOUNTS, "1.2M"),
        ([12000], ["12K", "13K"], "12000"),
        (["10:30"], AMOUNTS, "10:30"),
    ],
)
def test_a_doubtful_number_is_refused(new, train, cause):
    assert_refused(new, train, cause)


def test_a_later_value_may_have_another_decimal_mark():
    assert numbers(["12,5", "1,234.5"], fitted(["12.5", "13"])).tolist() == [[12.5], [1234.5]]


def test_bounds_and_common_words_are_categories_beside_the_number():
    reader = fitted([*map(str, range(1, 90)), *["<1", "90+", "refused"] * 8])
    new = ["<1", "90+", "Refused", "35", None]
    assert_array_equal(numbers(new, reader)[:, 0], [1, 90, np.nan, 35, np.nan])
    assert labels(reader, new) == ["<1", "90+", "refused", None, None]
    assert labels(reader, [1.0, 90.0]) == [None, None]


def test_a_model_tells_bounds_from_numbers():
    ages = RNG.choice([*map(str, range(1, 90)), *["<1", "90+"] * 11], 600)
    y = np.array([{"<1": 120, "90+": -30}.get(age) or int(age) for age in ages])
    model = tabular_pipeline("regressor", random_state=0).fit(frame(ages[:400]), y[:400])
    assert model.score(frame(ages[400:]), y[400:]) > 0.98


def test_a_second_unit_is_a_category_beside_the_number():
    reader = fitted([f"{n} kg" for n in range(40)] + [f"{n} lb" for n in range(30)])
    assert numbers(["5 kg", "7 LB"], reader).tolist() == [[5], [7]]
    assert labels(reader, ["5 kg", "7 LB"]) == [None, "<lb>"]
    with pytest.raises(ValueError, match="culprit"):
        numbers([5], reader)


def test_a_stray_word_is_missing_with_a_warning():
    texts = [*map(str, range(50))]
    for reader in (None, fitted(texts)):
        with pytest.warns(UserWarning, match="'culprit'.*1 of its values.*'about 5'"):
            assert_array_equal(numbers([*texts, "about 5"], reader)[:, 0], [*range(50), np.nan])


@pytest.mark.parametrize(
    "template",
    [
        "A{}",
        "Q{} ",
        "1.{}.3",
        "{}-9",
        "{} Main St. 4",
        "May {}",
        "<{}",
        "555-123-10{:02}",
        "{:02}100",
    ],
)
def test_names_with_digits_are_categories(template):
    assert fitted([template.format(i) for i in range(1, 13)] * 2).kinds_ == ["category"]


DAY_FORMATS = [
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y"),
    *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %B %dth %Y"),
]
TIME_FORMATS = ["%m/%d/%Y %H:%M", "%d.%m.%Y, %H:%M:%S.%f", "%m/%d/%y %I:%M %p", "%a %b %d %X %Y"]


@pytest.mark.parametrize("form", DAY_FORMATS + TIME_FORMATS)
def test_dates(form):
    clean = TIMES if form in TIME_FORMATS else TIMES.dt.normalize()
    texts = clean.dt.strftime(form).tolist()
    assert_as_clean(texts, clean)
    if "%Y" in form:  # Training dates in ISO 8601 show no order of day and month, so a value must.
        clear = clean[clean.dt.day > 12]
        reader = fitted(clean.astype(str))
        assert_array_equal(numbers(clear.dt.strftime(form), reader), numbers(clear))


@pytest.mark.parametrize(("first", "last"), [(1935, 2005), (1963, 1975), (2020, 2060)])
@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y"])
def test_a_run_of_short_years_stays_whole(first, last, form):
    days = pd.Series(pd.date_range(str(first), str(last), periods=50)).dt.normalize()
    assert_as_clean(days.dt.strftime(form).tolist(), days)


def test_quarters():
    assert_as_clean(
        ["2020Q1", "2020 Q2", "Q4 2021"], pd.PeriodIndex(["2020Q1", "2020Q2", "2021Q4"], freq="Q")
    )


MONTHS = pd.Series(pd.date_range("2015-03-01", periods=80, freq="MS"))


@pytest.mark.parametrize(
    ("clean", "form"),
    [
        (MONTHS, "%b-%y"),
        (MONTHS.sample(60, random_state=0), "%B-%y"),
        (MONTHS[::7], "%b '%y"),
        (pd.Series(pd.date_range("1968-01-01", periods=30, freq="19MS")), "%b-%y"),
    ],
)
def test_months_with_short_years(clean, form):
    assert_as_clean(clean.dt.strftime(form).tolist(), clean)


def test_a_month_that_may_end_in_a_day_is_refused():
    year = pd.date_range("2020-01-01", "2020-12-31").strftime("%b-%d")
    for days in (year, year[4:20], year[3::7], ["Jan-31", "Feb-28", "Mar-31"]):
        assert_refused(days, cause="a year or a day")
    assert_refused(["Jan-20"], MONTHS, "a year or a day")
    assert fitted(pd.Categorical(year.repeat(2))).kinds_ == ["category"]
    assert fitted(["Marketing-20", "Junior-21"] * 2).kinds_ == ["category"]


def test_a_clock_with_dotted_letters():
    texts = TIMES.dt.strftime("%m/%d/%Y %I:%M %p").str.replace("AM", "a.m.")
    assert_as_clean(texts.str.replace("PM", "p.m.").tolist(), TIMES)


def through_csv(values):
    return pd.read_csv(io.StringIO(frame(values).to_csv()))["culprit"].tolist()


DURATIONS = pd.Series(pd.to_timedelta(np.arange(-30, 60) * 12_345_250, unit="ms"))


def test_durations():
    assert_as_clean(through_csv(DURATIONS), DURATIONS)
    assert_as_clean([str(each.to_pytimedelta()) for each in DURATIONS], DURATIONS)
    assert_as_clean(["-0:30", "−1:00:05", "2 days", "1 Day 0:01"], [-1800, -3605, 172800, 86460])


def test_durations_of_whole_days_keep_the_training_unit():
    days = pd.Series(pd.to_timedelta(range(-3, 200), unit="D"))
    assert_array_equal(numbers(through_csv(days), fitted(DURATIONS)), numbers(days))
    reader = fitted(through_csv(days))
    assert_array_equal(numbers(days, reader)[:, 0], range(-3, 200))
    assert numbers(["1 days 12:00:00"], reader).tolist() == [[1.5]]


def test_dates_in_several_spellings_with_gaps():
    texts = ["3/25/2020 1:05 pm", "2020-03-26", "27 MARCH 2020", "4/1/2020", "n/a", "Apr 2020"]
    clean = ["2020-03-25 13:05", "2020-03-26", "2020-03-27", "2020-04-01", None, "2020-04-01"]
    assert_as_clean(texts, pd.to_datetime(clean, format="ISO8601"))


@pytest.mark.parametrize(
    ("new", "train", "cause"),
    [
        (["01/02/2020", "03/04/2020"], None, "order of day and month"),
        (["25/02/2020", "03/25/2020"], None, "another order"),
        (TIMES.dt.strftime("%y-%m-%d"), None, "order of day and month"),
        (["03/04/2020"], TIMES, "order of day and month"),
        (["25/03/2020"], ["03/25/2020"], "another order"),
        (["04.03.2020"], ["03/25/2020"], "order of day and month"),
        (["03/25/2020", "03/04/2020"], TIMES, "order of day and month in '03/04/2020'"),
        (["red", "green"], TIMES, "red"),
        ([f"3/25/2020 8:{'9' * 40}"], TIMES, "8:999"),
        ([43915], ["2020-03-25"], "43915"),
        (["43915.25"], ["2020-03-25"], "43915"),
        (TIMES, NEW_YORK, "no time zone"),
        (TIMES.astype(str), NEW_YORK.astype(str), "no time zone"),
        (NEW_YORK, TIMES, "had none"),
        (["2020-03-25 10:00Z", "2020-03-25 11:00"], None, "no time zone"),
        (NEW_YORK.dt.tz_convert("UTC"), NEW_YORK.astype(str), "local hour"),
    ],
)
def test_a_doubtful_date_is_refused(new, train, cause):
    assert_refused(new, train, cause)


def test_hour_and_weekday_are_those_of_the_zone():
    times = pd.Series(pd.date_range("2020-03-07", periods=99, freq="37min", tz="America/New_York"))
    clock = times.dt
    seconds = [moment.timestamp() for moment in times]
    expected = np.c_[seconds, clock.day_of_year, clock.day_of_week, clock.hour + clock.minute / 60]
    arrow = times.astype("timestamp[us, tz=America/New_York][pyarrow]")
    for same in (times.astype(object), times.astype(str), clock.strftime("%d %b %Y %X %Z"), arrow):
        assert_allclose(numbers(same), expected, rtol=1e-14)
    reader = TableReader()
    assert_allclose(reader.fit_read(pl.from_pandas(frame(times))).numbers, expected, rtol=1e-14)
    for same in (times, clock.tz_convert("Asia/Tokyo"), clock.tz_convert("UTC").astype(str)):
        assert_allclose(numbers(same, reader), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("form", "zone"),
    [("%F %T UTC", "UTC"), ("%a, %d %b %Y %T GMT", "UTC"), ("%x %I:%M %p GMT+3", "Etc/GMT-3")],
)
def test_zones_in_text(form, zone):
    assert_as_clean(TIMES.dt.strftime(form).tolist(), TIMES.dt.tz_localize(zone))


def test_a_category_survives_a_csv_file():
    for train in (["02100", "10115"], pd.Categorical([107, 1.5]), ["None", "Some"]):
        reader = fitted(pd.Series(train).repeat(2))
        back = pd.read_csv(io.StringIO(frame(train).to_csv()))["culprit"]
        assert (
            labels(reader, back)
            == labels(reader, train)
            == [f"{v:g}" if isinstance(v, float) else v for v in train]
        )


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("North", [" North", "north", "NORTH.", "Ｎｏｒｔｈ", "\ufeffNorth\0", b"North"]),
        ("New York", ["New\xa0York", "new  york", "New\nYork"]),
        ("Zoë", ["Zoe\u0308", "ZOË"]),
        ("107", ["107.0", 107, 107.0, "0107"]),
        ("Yes", [True, "TRUE", "yes"]),
    ],
)
def test_spellings_of_a_category(name, spellings):
    others = ["a", "b", "c"] * 2
    for train in ([name] * 2, [name] * 9 + spellings):
        reader = fitted(pd.Series(train + others, dtype=object))
        assert labels(reader, pd.Series(spellings, dtype=object)) == [name] * len(spellings)
        assert reader.labels_[0] == sorted([name, *others[:3]])


def test_spellings_that_are_each_common_stay_apart():
    reader = fitted(["AA"] * 90 + ["Aa"] * 30 + ["aa"] * 10)
    assert labels(reader, ["AA", "Aa", "aa", " aa"]) == ["AA", "Aa", "aa", "aa"]


def test_a_batch_of_only_new_categories_is_named():
    reader = fitted(["North", "South", None] * 10)
    with pytest.warns(UserWarning, match="'culprit' has only gaps or new values.*'N'"):
        labels(reader, ["N", "S", None] * 100)
    labels(reader, ["N", "S"])
    labels(reader, ["N", "South"] * 100)
    labels(fitted([f"id{i}" for i in range(999)] + ["id0"]), [f"new{i}" for i in range(500)])
