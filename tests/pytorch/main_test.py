"""python -m stagetimer."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

from support import ROOT, events_of, same

NOTHING = "stagetimer: found nothing to time"


def launch(*arguments, **variables):
    command = [sys.executable, "-B", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | variables)


def test_a_script_gets_a_table_for_each_request_and_obeys_the_variables():
    script = """
        import copy, tiny_models, torch

        pipeline = tiny_models.stable_diffusion()
        for _ in range(2):
            pipeline("a cat", num_inference_steps=3)
        model = copy.deepcopy(tiny_models.llama())
        model.generate(torch.ones(1, 4, dtype=torch.long), max_new_tokens=4, assistant_model=tiny_models.llama(16))
        print("done")
        model.generate(torch.ones(1, 4, dtype=torch.long), logits_processor=[lambda *_: 1 / 0], max_new_tokens=1)
    """
    Path("script.py").write_text(inspect.cleandoc(script))
    done = launch("-m", "stagetimer", "script.py", STAGETIMER_PERF_LOG="log", STAGETIMER_PROFILE="2")
    same((done.returncode, done.stdout), (1, "done\n"))
    titles = [line.partition(" (")[0] for line in done.stderr.splitlines() if ", request " in line]
    pipelines = ["StableDiffusionPipeline, request 1", "StableDiffusionPipeline, request 2"]
    same(titles, [*pipelines, "LlamaForCausalLM, request 1", "LlamaForCausalLM, request 2, failed"])
    assert "vae.decode" in done.stderr and "prefill" in done.stderr and NOTHING not in done.stderr
    traceback = done.stderr.partition("Traceback")[2]
    assert "script.py" in traceback.splitlines()[1] and "/stagetimer/" not in traceback, traceback
    same([json.loads(line)["outcome"] for line in Path("log").read_text().splitlines()], ["succeeded"] * 3 + ["failed"])
    trace = Path("logs/profile_trace-2_steps-global-rank0.trace.json.gz")
    same(
        [event["name"] for event in events_of(trace) if event["ph"] == "X" and event["name"] != "gc"],
        ["step", "unet"] * 2,
    )


def test_a_program_behaves_as_it_does_without_us():
    looks = "import sys; print(sys.argv, sys.path[0], __name__, __file__, __package__, sorted(globals()))\n"
    endings = [
        "",
        "sys.exit(3)",
        "sys.exit('message')",
        "raise KeyboardInterrupt",
        "def fail():\n    try: 1 / 0\n    except Exception as e: raise KeyError(1) from e\nfail()",
        "sys.excepthook = lambda *error: print('hook', error[2].tb_lineno)\n1 / 0",
        "import atexit, pickle\nclass Mine: pass\natexit.register(lambda: print(len(pickle.dumps(Mine()))))",
        "this is not Python!",
    ]
    Path("folder").mkdir()
    for ending in endings:
        Path("folder/__main__.py").write_text(looks + ending + "\n")
        for program in ["folder/__main__.py"], ["-m", "folder"], ["folder"]:
            plain, timed = (launch(*us, *program, "--help", "-m") for us in ([], ["-m", "stagetimer"]))
            errors = [line for line in timed.stderr.splitlines() if not line.startswith(NOTHING)]
            same((timed.returncode, timed.stdout, errors), (plain.returncode, plain.stdout, plain.stderr.splitlines()))
            assert NOTHING in timed.stderr or "SyntaxError" in timed.stderr


def test_the_example_times_a_pipeline_and_a_language_model():
    done = launch(ROOT / "examples/python/models.py", "logs")
    assert done.returncode == 0, done.stderr
    same([word for word in ("vae.decode", "aten::", "prefill", "31 tokens") if word not in done.stdout], [])


def test_a_wrong_command_line_says_what_is_wrong():
    for arguments, message in (
        ([], "Usage"),
        (["-m"], "Usage"),
        (["-x"], "Usage"),
        (["absent.py"], "cannot open absent.py"),
    ):
        done = launch("-m", "stagetimer", *arguments)
        assert done.returncode == 2 and message in done.stderr and NOTHING not in done.stderr, done
    assert "No module named absent" in launch("-m", "stagetimer", "-m", "absent").stderr
