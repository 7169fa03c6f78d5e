"""Ranks, workers, collections and compilations."""

import gc
import multiprocessing
import os
from pathlib import Path

import stagetimer
import torch
from rig import Block, Graphs, calls
from support import advance, events_of, fake_clock_timer, log, on_a_thread, paths, python, same

FORK = multiprocessing.get_context("fork")


def names_in(folder):
    return [event["name"] for file in Path(folder).iterdir() for event in events_of(file) if event["ph"] == "X"]


def in_workers(work, count=2):
    workers = [FORK.Process(target=work, args=(index,)) for index in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    same([worker.exitcode for worker in workers], [0] * count)


def test_two_gloo_ranks_name_their_traces_unless_the_program_has_set_a_rank():
    os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK="9", STAGETIMER_PROFILE="stages", STAGETIMER_PROFILE_DIR="asked")

    def work(rank):
        timer = stagetimer.Timer()
        torch.distributed.init_process_group("gloo", f"file://{Path('store').resolve()}", rank=rank, world_size=2)
        with timer.forward():
            torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        stagetimer.set_rank(5 + rank, 8)
        torch.distributed.init_process_group("gloo", f"file://{Path('again').resolve()}", rank=rank, world_size=2)
        with timer.profile("set"), timer.forward():
            torch.distributed.barrier()

    in_workers(work)
    for folder, expected in ("asked", ["0", "1"]), ("set", ["5", "6"]):
        same(sorted(name.partition("-rank")[2][0] for name in os.listdir(folder)), expected)


def test_dataloader_workers_write_their_part():
    timer = stagetimer.Timer()

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            with timer.stage("load"):
                return index

    for folder, torch_ops in ("plain", False), ("with_ops", True):
        with timer.profile(folder, torch_ops=torch_ops), timer.forward():
            list(torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork"))
        same(names_in(folder).count("load"), 4)


def test_workers_of_each_kind_write_a_profile_that_they_never_stop():
    program = """
        import multiprocessing

        def work(folder):
            global timer
            import stagetimer
            timer = stagetimer.Timer()
            timer.start_profile(folder)
            with timer.forward(), timer.stage("work"):
                pass

        if __name__ == "__main__":
            for method in "fork", "forkserver", "spawn":
                worker = multiprocessing.get_context(method).Process(target=work, args=(method,))
                worker.start()
                worker.join()
    """
    python(program)
    same([names_in(method) for method in ("fork", "forkserver", "spawn")], [["forward", "work"]] * 3)


def test_only_a_full_collection_is_an_op_where_it_happened():
    timer = fake_clock_timer()

    class Slow:
        def __del__(self):
            advance(7)

    with timer.forward() as request, timer.stage("decode"):
        gc.collect(1)
        garbage = Slow()
        garbage.cycle = garbage
        del garbage
        gc.collect()
    same(paths(request), {"decode": (1, 7), "decode/gc": (1, 7)})


def test_a_collection_elsewhere_is_in_each_running_profile_once():
    first, second = stagetimer.Timer("First"), stagetimer.Timer("Second")
    with first.profile("first"), second.profile("second"):
        on_a_thread(gc.collect)
        with first.forward():
            gc.collect()
    same([names_in(folder).count("gc") for folder in ("first", "second")], [2, 2])


def test_a_compilation_is_an_op_where_it_happened_also_after_a_reset():
    timer, block = fake_clock_timer(), Block()
    for _ in range(2):
        torch.compiler.reset()
        compiled = torch.compile(block, backend=Graphs(), fullgraph=True)
        for expected in {"block": 1, "block/compile": 1}, {"block": 1}:
            with timer.forward() as request, timer.stage("block"):
                compiled(torch.ones(4))
            same({path: count for path, count in calls(request).items() if not path.endswith("gc")}, expected)


def test_the_flight_recorder_names_a_compilation_on_another_thread():
    timer = fake_clock_timer()

    def slow_backend(module, _inputs):
        advance(400)
        return module.forward

    with timer.profile("logs", stall="100ms"), timer.forward():
        for index in timer.steps(range(3)):
            if index == 1:
                on_a_thread(torch.compile(Block(), backend=slow_backend), torch.ones(4))
    (warning,) = log.take()
    assert "400.00 ms in compile" in warning, warning


def test_a_collection_during_a_compilation_is_inside_it():
    earlier, timer, later = fake_clock_timer("Earlier"), fake_clock_timer(), fake_clock_timer("Later")

    def collecting_backend(module, _inputs):
        gc.collect()
        return module.forward

    with earlier.profile("earlier"), later.profile("later"), timer.forward() as request:
        torch.compile(Block(), backend=collecting_backend)(torch.ones(4))
    same(list(calls(request))[:2], ["compile", "compile/gc"])
    same([names_in(folder).count("compile") for folder in ("earlier", "later")], [1, 1])
