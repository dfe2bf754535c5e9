"""The selector, the profiler and the cost model, without a GPU."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from support.pretend_tuning import PretendHarness, planner_of, select, tuned

import cutlass_ops as co
from cutlass_ops.kernels.sm90.tile import Tile
from cutlass_ops.problems.gpu import H100
from cutlass_ops.problems.jobs import Sizes
from cutlass_ops.tuning import profiler, records, store
from cutlass_ops.tuning.choice import Choice
from cutlass_ops.tuning.hints import bucket

OTHER_GPU = dataclasses.replace(H100, name="Another Hopper", sm_count=114)

pytestmark = pytest.mark.hopper


def outsider(planner):
    """A favourite that the model would not pick."""
    return list(profiler.shortlist(planner, None))[9]


def record_for(planner, *choices, gpu=H100):
    return records.Record(records.gpu_key(gpu), planner.kind, planner.sizes, tuple((choice, 1.0) for choice in choices))


def test_the_order_is_pin_then_measurement_then_table_then_model(monkeypatch):
    planner, tables = planner_of(704, 896, 3072), {}
    monkeypatch.setattr(store, "_tables", lambda: tables)
    monkeypatch.setattr(store, "_shipped_index", store._shipped_index.__wrapped__)
    assert select(planner) == (next(planner.ranked())[0], "model")

    tables[records.gpu_key(H100), planner.kind] = {planner.sizes: record_for(planner, Choice("64x8", 1))}
    assert select(planner) == (("64x8", 1), "table")

    winner = outsider(planner)
    assert select(planner, PretendHarness(planner, winner)) == (winner, "measurement")
    assert select(planner) == (winner, "measurement")

    harness = PretendHarness(planner)
    assert select(planner, harness, tile="128x64", split_k=5) == (("128x64", 5), "pin")
    assert not harness.measured


def test_either_pin_alone_leaves_the_other_to_the_model():
    planner = planner_of(128, 128, 65536)
    tile, split_k = select(planner, tile="128x128").choice
    assert tile == "128x128"
    assert split_k >= 32
    for split_k in (1, 2, 7, 64, 1000):
        assert select(planner, split_k=split_k).choice.split_k == split_k


def test_a_pinned_split_shapes_the_cluster_and_stops_at_one_step_each():
    planner = planner_of(64, 64, 640)
    chosen = [select(planner, tile="64x64_k4", split_k=split_k).choice for split_k in (1, 2, 3, 7, 8, 99)]
    assert chosen == [("64x64", 1), ("64x64_k2", 2), ("64x64_k3", 3), ("64x64", 7), ("64x64_k4", 8), ("64x64_k2", 10)]


def test_measurements_do_not_cross_gpus_dtypes_or_layouts():
    assert tuned(700, 900, 3000)[1]
    others = [
        planner_of(700, 900, 3000, dtype="float16"),
        planner_of(700, 900, 3000, b_layout="column"),
        planner_of(700, 900, 2999),
    ]
    assert {select(planner).chosen_by for planner in others} == {"model"}
    assert select(planner_of(700, 900, 3000, gpu=OTHER_GPU), gpu=OTHER_GPU).chosen_by == "model"


@pytest.mark.parametrize("hint", [co.Hint.FORWARD, co.Hint.BACKWARD_INPUT])
def test_a_changing_m_is_kept_by_n_and_k_and_a_coarse_bucket(hint):
    assert tuned(20000, 128, 256, hint=hint)[1]
    assert [tuned(m, 128, 256, hint=hint)[1] for m in (16385, 32768, 32769)] == [False, False, True]
    assert tuned(20000, 120, 256, hint=hint)[1]
    assert tuned(20000, 128, 248, hint=hint)[1]


def test_a_changing_k_is_kept_by_m_and_n_and_splits_are_searched():
    hint, planner = co.Hint.BACKWARD_WEIGHT, planner_of(128, 256, 80000)
    harness = PretendHarness(planner)
    select(planner, harness, hint=hint)
    assert {1, 2, 4, 8, 16, 32, 64, 128} <= {choice.split_k for choice in harness.prepared}
    assert [tuned(128, 256, k, hint=hint)[1] for k in (65544, 131072, 131080)] == [False, False, True]
    assert tuned(120, 256, 80000, hint=hint)[1]


def test_buckets_hold_their_sizes_and_are_at_most_an_octave_wide():
    for size in [*range(1, 3000), *np.random.default_rng(0).integers(1, 2**31, 500).tolist()]:
        top = bucket(Sizes(1, size, size, size), None)
        assert size <= top.m < max(9, 2 * size if size <= 1024 else 1.25 * size)
        assert bucket(top, None) == top


def test_a_neighbour_s_timings_are_carried_over_by_the_model():
    small, large = planner_of(33, 8192, 4096), planner_of(64, 8192, 4096)
    narrow, wide = Choice("64x40_swap", 1), Choice("64x64_swap", 1)
    store.save(dataclasses.replace(record_for(small), timings=((narrow, 25.0), (wide, 25.5))))
    assert select(small).choice == narrow
    assert select(large).choice == wide  # the narrow tile would need two waves


def test_a_neighbour_that_suits_badly_is_overruled_only_without_a_hint():
    small, large = planner_of(33, 8192, 4096), planner_of(64, 8192, 4096)
    store.save(record_for(small, Choice("256x8_swap", 1)))
    assert select(small).chosen_by == "measurement"
    assert tuned(64, 8192, 4096) == ((next(large.ranked())[0], "model"), False)
    assert select(large, hint=co.Hint.FORWARD) == (("256x8_swap", 1), "measurement")


def test_stored_choices_that_do_not_fit_the_problem_are_passed_over():
    planner = planner_of(700, 904, 192)
    hostile = Choice('64x8"); evil(); //', 1)
    store.save(record_for(planner, hostile, Choice("256x256", 1), Choice("64x32", 2**40)))
    assert select(planner) == (("64x32", 3), "measurement")
    store.save(record_for(planner, hostile))
    assert select(planner).chosen_by == "model"


def test_a_winner_with_a_wrong_result_is_dropped_with_a_warning():
    planner = planner_of(700, 900, 3000)
    cheat = outsider(planner)
    with pytest.warns(RuntimeWarning, match="gave a wrong result"):
        assert select(planner, PretendHarness(planner, winner=cheat, wrong=[cheat])).choice != cheat
    assert cheat not in dict(store.everything()[0].timings)


def test_nothing_is_stored_if_every_result_is_wrong():
    planner = planner_of(700, 900, 3000)
    favourites = profiler.shortlist(planner, None)
    variants = [variant for choice in favourites for variant in planner.variants(choice)]
    with pytest.warns(RuntimeWarning), pytest.raises(co.CudaError, match="no kernel gave the right result"):
        select(planner, PretendHarness(planner, wrong=[*favourites, *variants]))
    assert store.everything() == []


@pytest.mark.parametrize("sizes", [(8, 64, 64), (4096, 4096, 4096), (48000, 8448, 2816), (16384, 16384, 16384)])
def test_races_ask_for_well_under_a_second_of_gpu_time(sizes):
    planner = planner_of(*sizes)
    harness = PretendHarness(planner)
    select(planner, harness)
    asked = sum(
        planner.estimate(choices, planner.sizes).sum() * calls * rounds for choices, calls, rounds in harness.measured
    )
    assert 0 < asked < 0.7e6


def test_tuning_prints_nothing_into_a_pipe(capsys):
    assert tuned(700, 900, 3000)[1]
    assert capsys.readouterr() == ("", "")


def test_the_model_splits_a_long_k_swaps_a_short_m_and_counts_the_sms():
    assert next(planner_of(128, 128, 65536).ranked())[0].split_k >= 16
    assert Tile.parse(next(planner_of(8, 8192, 8192).ranked())[0].tile).swapped
    one_wave, choices = Sizes(1, 128 * 11, 256 * 12, 4096), [Choice("128x256", 1)]
    times = [planner_of(8, 8, 8, gpu=gpu).estimate(choices, one_wave)[0] for gpu in (H100, OTHER_GPU)]
    assert times[1] > 1.6 * times[0]


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_model_ranks_can_be_built(seed):
    random = np.random.default_rng(seed)
    sizes = np.exp(random.uniform(0, 12, 3)).astype(int).tolist()
    planner = planner_of(*sizes, a_layout=random.choice(["row", "column"]), b_layout=random.choice(["row", "column"]))
    ranked = list(itertools.islice(planner.ranked(), 0, None, 40))
    times = [time for _, time in ranked]
    assert times == sorted(times)
    assert np.isfinite(times).all()
    for choice, _ in ranked:
        program = planner.build(choice)
        assert all(0 < launch.blocks < 2**31 and launch.kernel.shared_bytes <= 227 << 10 for launch in program.launches)


def test_shipped_tables_hold_only_choices_that_can_run():
    shipped = [record for table in store._tables().values() for record in table.values()]
    assert shipped
    for record in shipped:
        _, m, n, k = record.sizes
        planners = [planner_of(m, n, k, dtype=record.kind.split()[2], b_layout=layout) for layout in ("row", "column")]
        (planner,) = (planner for planner in planners if planner.kind == record.kind)
        assert all(planner.checked(choice) == choice for choice, _ in record.timings)


def test_a_record_is_readable_json_with_a_version():
    selection, _ = tuned(700, 904, 3000)
    (path,) = store.folder.path.rglob("*.json")
    document = json.loads(path.read_text())
    assert (document["format"], document["version"]) == ("cutlass-ops-tuning", 1)
    (record,) = document["records"]
    assert (record["gpu"], record["m"]) == ("NVIDIA H100 80GB HBM3, sm_90, 132 SMs", 700)
    assert record["timings"][0][:2] == list(selection.choice)
