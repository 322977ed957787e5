import json
import math
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinemask.arrows import Arrow, arrow_from_pixels, dump_arrows, parse_arrows, read_arrows
from kinemask.base.lists import parse_masses, parse_numbers
from kinemask.errors import KineMaskError
from kinemask.guidance.sweeps import parse_sweep, sweep, variations

from .support import ROOT

PLAIN = '{"version": 1, "arrows": [{"tail": [0.3, 0.6], "head": [0.45, 0.6]}]}'
TURNS = partial(parse_sweep, name="turns")

points = st.tuples(st.floats(0, 1), st.floats(0, 1))
few_points = st.lists(points, max_size=3).map(tuple)
ends = st.tuples(points, points).filter(lambda pair: math.dist(*pair) > 0.01)
arrows = st.builds(
    lambda pair, *rest: Arrow(*pair, *rest),
    ends,
    st.floats(0, 1),
    few_points,
    few_points,
    st.integers(0, 2),
    st.floats(0, 20),
)
sizes = st.tuples(st.integers(100, 2000), st.integers(100, 2000))
junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
)


def one(**changes):
    return json.dumps({"version": 1, "arrows": [{"tail": [0.3, 0.6], "head": [0.45, 0.6]} | changes]})


def test_version_1_reads_whole():
    assert parse_arrows(PLAIN) == (Arrow((0.3, 0.6), (0.45, 0.6)),)
    assert parse_arrows(PLAIN.replace("1,", "1.0,")) == parse_arrows(PLAIN)
    full = one(lift=0.5, include=[[0.1, 0.2]], exclude=[[0, 1]], candidate=2)
    assert parse_arrows(full) == (Arrow((0.3, 0.6), (0.45, 0.6), 0.5, ((0.1, 0.2),), ((0, 1),), 2),)


def test_version_2_reads_whole_and_is_written_only_for_a_delay():
    first, second = read_arrows(ROOT / "tests/stored/arrows_v2.json")
    assert (first, second) == (Arrow((0.2, 0.52), (0.3, 0.52)), Arrow((0.2, 0.52), (0.1, 0.52), 0.25, delay=1.5))
    assert [json.loads(dump_arrows(each))["version"] for each in ([first], [first, second])] == [1, 2]


@given(st.lists(arrows, max_size=4))
def test_what_is_saved_reads_back(drawn):
    assert parse_arrows(dump_arrows(drawn)) == tuple(drawn)


@given(st.sampled_from(["tail", "head", "lift", "include", "exclude", "candidate", "delay"]), junk)
def test_any_value_is_read_or_refused_in_one_line(key, value):
    try:
        outcome = dump_arrows(parse_arrows(one(**{key: value})))
    except KineMaskError as error:
        outcome = str(error)
    assert outcome.startswith(("Arrow 1", '{"version"'))
    assert "\n" not in outcome


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(encoding, tmp_path):
    (tmp_path / "a.json").write_bytes(("  " + PLAIN.replace(", ", ",\r\n\t") + " \r\n").encode(encoding))
    assert read_arrows(tmp_path / "a.json") == parse_arrows(PLAIN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one(head=[0.3, 0.6]), "Arrow 1: it has zero length"),
        (one(tail=[216, 288]), r"\(216, 288\) is outside the picture"),
        (one(head=[1.2, 0.6]), "outside the picture"),
        (one(lfit=1), "unknown key 'lfit'"),
        (one(lift=2), "lift runs from 0 to 1"),
        (one(include=[[0, 0]] * 33), "more than 32"),
        (PLAIN.replace('"version": 1', '"version": 3'), "version 3"),
        (PLAIN.replace('"head"', '"tail"'), "gives 'tail' twice"),
        (PLAIN[:-1], "not valid JSON"),
        ("[]", "must be an object"),
        (dump_arrows([Arrow((0, 0), (1, 1))] * 33), "33 arrows"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 300_000, "longer than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_names_its_cause(text, message):
    with pytest.raises(KineMaskError, match=message):
        parse_arrows(text)


def test_pixels():
    assert arrow_from_pixels(" 180, 120 ,360,120.0", (720, 480)) == Arrow((0.25, 0.25), (0.5, 0.25))


@pytest.mark.parametrize("text", ["0.2,0.52,0.42,0.52", "0,0.5,1,0.5", ".2, .52, 300, 250"])
def test_fractions_are_not_taken_for_pixels(text):
    with pytest.raises(KineMaskError, match="looks like fractions, and --arrow takes pixels of this 720x480"):
        arrow_from_pixels(text, (720, 480))


def test_pixels_are_not_taken_for_fractions():
    with pytest.raises(KineMaskError, match="looks like pixels"):
        Arrow((0.2, 0.5), (300, 250))


@pytest.mark.parametrize(
    ("step", "velocity"),
    [((180, 0), (1, 0)), ((-90, 0), (-0.5, 0)), ((0, 90), (0, 0.5)), ((0, -180), (0, -1)), ((300, 225), (0.8, 0.6))],
)
def test_a_quarter_of_the_width_is_full_speed_in_any_direction(step, velocity):
    arrow = arrow_from_pixels(f"200,200,{200 + step[0]},{200 + step[1]}", (720, 480))
    assert arrow.velocity((720, 480)) == pytest.approx((0, *velocity))


@given(arrows, sizes, st.floats(2, 100), st.floats(-180, 180))
def test_a_sweep_sets_the_speed_turns_clockwise_and_keeps_the_selection(arrow, size, speed, turn):
    [(swept,)] = sweep([arrow], size, [speed], [turn])
    before, after = (complex(*each.velocity(size)[1:]) for each in (arrow, swept))
    heading = complex(math.cos(math.radians(turn)), math.sin(math.radians(turn)))
    assert after == pytest.approx(before / abs(before) * heading * speed / 100, abs=1e-6)
    assert (swept.tail, swept.include, swept.candidate) == (arrow.tail, arrow.include, arrow.candidate)


def test_a_sweep_keeps_arrows_in_proportion():
    pair = [Arrow((0.1, 0.5), (0.2, 0.5)), Arrow((0.9, 0.5), (0.85, 0.5))]
    speeds = [[arrow.velocity((720, 480))[1] for arrow in each] for each in sweep(pair, (720, 480), [50, 100])]
    assert speeds == [pytest.approx([0.5, -0.25]), pytest.approx([1, -0.5])]


def test_a_draft_follows_an_arrow_to_three_times_full_speed_and_a_sweep_keeps_that():
    double, endless = Arrow((0.1, 0.5), (0.6, 0.5)), Arrow((0.0, 0.5), (1.0, 0.5))
    assert [each.speed((720, 480)) for each in (double, endless)] == pytest.approx([2, 3])
    assert double.velocity((720, 480)) == pytest.approx((0, 1, 0))
    [(turned,)], [(faster,)] = sweep([double], (720, 480), turns=[90]), sweep([double], (720, 480), [250])
    assert [each.speed((720, 480)) for each in (turned, faster)] == pytest.approx([2, 2.5])


def test_sweep_lists_as_people_type_them():
    assert parse_numbers("\ufeff 25%, 50 %;\r\n\u221220\u00b0 .5,", "speeds") == [25, 50, -20, 0.5]
    with pytest.raises(KineMaskError, match="'fast'"):
        parse_numbers("25, fast", "speeds")
    with pytest.raises(KineMaskError, match="percentage"):
        sweep(parse_arrows(PLAIN), (720, 480), [0.5, 1])
    with pytest.raises(KineMaskError, match="81 videos"):
        sweep(parse_arrows(PLAIN), (720, 480), [50] * 9, [0] * 9)


@pytest.mark.parametrize(
    ("parse", "text", "meant"),
    [
        (parse_masses, "1; 2,5", [1, 2.5]),
        (parse_masses, "1,2,3", [1, 2, 3]),
        (parse_masses, "1.5,2 3x", [1.5, 2, 3]),
        (parse_masses, "1,,5", "missing between two separators"),
        (parse_masses, ", 5", "missing between two separators"),
        (parse_masses, "1, 2,5", "could be a decimal one"),
        (parse_masses, "0,5 2,5", "could be a decimal one"),
        (parse_masses, "1, 1,000", "could be a decimal one"),
        (parse_masses, "50%", "not a plain number"),
        (parse_masses, "1/2", "not a plain number"),
        (TURNS, "-22,5; 22,5", [-22.5, 22.5]),
        (TURNS, "-22,5 22,5", "could be a decimal one"),
        (TURNS, "-22,5; 22.5", [-22.5, 22.5]),
        (TURNS, "-22,5,0,22,5", "could be a decimal one"),
        (parse_masses, "1.5, 2,5", "could be a decimal one"),
        (TURNS, "22,5", "could be a decimal one"),
        (TURNS, "-20,0,20", [-20, 0, 20]),
        (TURNS, "30\uff0c60", [30, 60]),
        (TURNS, "\uff13\uff10\u3001\uff16\uff10\uff05", [30, 60]),
        (TURNS, "30-60", "not a plain number"),
    ],
)
def test_a_list_is_read_as_meant_or_refused(parse, text, meant):
    if isinstance(meant, list):
        assert parse(text) == meant
    else:
        with pytest.raises(KineMaskError, match=meant):
            parse(text)


@given(st.lists(st.integers(-999, 999), min_size=2, max_size=5), st.sampled_from([", ", "; ", ";", " ", "\r\n"]))
def test_decimal_commas_never_become_other_numbers(tenths, separator):
    meant = [each / 10 for each in tenths]
    assert TURNS(separator.join(f"{each:g}" for each in meant)) == meant
    with suppress(KineMaskError):
        assert TURNS(separator.join(f"{each:g}".replace(".", ",") for each in meant)) == meant


def test_each_video_of_a_sweep_is_named_for_its_own_arrow():
    names, swept = variations([30, 62.5], [-20, 0]), sweep(parse_arrows(PLAIN), (720, 480), [30, 62.5], [-20, 0])
    for name, [arrow] in zip(names, swept, strict=True):
        _, right, down = arrow.velocity((720, 480))
        assert name == f"_speed{100 * math.hypot(right, down):.3g}_turn{round(math.degrees(math.atan2(down, right)))}"
