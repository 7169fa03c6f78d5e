"""A timer and PyTorch's accelerator. The tests with "stand_in" in their names do not run on a real one."""

import torch
from machines import StandIn, accelerator
from support import fake_clock_timer, on_a_thread, python, same


def request_of(timer, work):
    with timer.forward() as request, timer.stage("work"):
        work()
    return request


def test_a_timer_starts_no_device():
    machine = accelerator()
    for options in {}, {"timing": "events"}, {"measures": "memory"}:
        request_of(machine.timer(**options), lambda: None)
    assert not machine.is_started


def test_the_stage_that_starts_the_device_already_waits_for_it():
    machine = accelerator()
    timer = machine.timer()
    with timer.forward() as request:
        with timer.stage("work"):
            machine.launch()
        assert machine.is_idle()
    assert machine.is_one_launch(request.seconds("work"))


def test_events_time_the_work_and_only_the_requests_end_waits():
    machine = accelerator()
    timer = machine.timer(timing="events")
    machine.launch()
    for _ in range(2):
        with timer.forward() as request:
            with timer.stage("work"):
                machine.launch()
            assert not machine.is_idle()
        assert machine.is_idle() and machine.is_one_launch(request.seconds("work"))


def test_host_timing_and_a_sync_of_the_users_own_leave_the_accelerator_alone():
    machine = accelerator()
    for timer in machine.timer(timing="host"), machine.timer(sync=lambda: None):
        request_of(timer, machine.launch)
        assert not machine.is_idle()


def test_memory_is_what_the_allocator_has_handed_out():
    machine, kept = accelerator(), []
    timer = machine.timer(measures="memory")
    kept.append(machine.allocate(1 << 20))
    request = request_of(timer, lambda: kept.append(machine.allocate(64 << 20)))
    same(request.value("work", "device_growth_bytes"), 64 << 20)


def test_a_graph_capture_survives_stages_on_its_own_thread_and_on_another():
    machine = accelerator()
    for timer in machine.timer(), machine.timer(timing="events"):
        request_of(timer, machine.launch)
        with timer.forward(), machine.capture():
            with timer.stage("captured"):
                machine.launch()
            on_a_thread(request_of, timer, lambda: None)
        assert machine.is_one_launch(request_of(timer, machine.launch).seconds("work"))


def test_stand_in_whose_stream_is_captured_by_code_that_python_does_not_see():
    machine = StandIn()
    timer = machine.timer()
    machine.launch()
    stream = machine.stream(0)
    stream.is_capturing = lambda: True
    torch._C._accelerator_getStream = lambda _index: stream
    request_of(timer, machine.launch)
    same(machine.calls, [])


def test_stand_in_gets_no_call_during_a_compilation():
    machine, during = StandIn(), []
    timer = machine.timer()
    machine.launch()
    with torch.compiler._compile_session_context():
        request_of(timer, machine.launch)
        during += machine.calls
    request_of(timer, machine.launch)
    assert not during and machine.calls


def test_stand_in_with_work_on_another_device_than_the_current_one():
    machine = StandIn(devices=3)
    machine.launch(2)
    for timer in machine.timer(), machine.timer(timing="events"):
        assert machine.is_one_launch(request_of(timer, lambda: machine.launch(2)).seconds("work"))
    same(machine.contexts, {2})


def test_stand_in_that_is_registered_after_the_timer_was_made():
    timer = fake_clock_timer()
    request_of(timer, lambda: None)
    machine = StandIn()
    assert machine.is_one_launch(request_of(timer, machine.launch).seconds("work"))


def test_the_package_never_imports_pytorch():
    program = """
        import sys, stagetimer
        class Model:
            def forward(self): pass
        timer, model = stagetimer.Timer(), Model()
        timer.wrap(model, [])
        model.forward()
        print("torch" in sys.modules, "multiprocessing" in sys.modules)
    """
    same(python(program), "False False\n")


def test_stand_in_whose_threads_have_a_device_each():
    machine = StandIn(devices=2)
    timer = machine.timer()
    for device in 1, 0:
        torch._C._accelerator_getDeviceIndex = lambda device=device: device
        with timer.forward() as request, timer.stage("work"):
            for each in device, 1 - device, 1 - device:
                machine.launch(each)
        assert machine.is_one_launch(request.seconds("work"))
