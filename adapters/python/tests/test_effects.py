"""Functions as effects. What they do is counted in the lists and files that they write to."""

import asyncio
import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from conftest import CONFIG, Shop
from processes import KILLED, die, launch

from examples.stage import Services, Sidecar
from idempotency_sidecar import NotDone, PossibleDuplicate, attach_effects, effect, errors, install, run, step

_numbers = itertools.count()


def named(**options):
    """Each test's function needs a name of its own."""
    return effect(name=f"function_{next(_numbers)}", **options)


@pytest.fixture
def guarded():
    config = CONFIG.replace("routes:", "limits: {response_body: 1kB}\nroutes:") + (
        "  - {name: pay, match: function pay_*, require: request.body.amount < 100, limit: 2}\n"
        "  - {name: slow, match: function slow, timeout: 200ms, wait: 100ms}\n"
        "  - {name: small, match: POST /small, require: request.body.amount < 100}\n"
    )
    install()
    with Services() as services, Sidecar(config, services) as sidecar:
        yield Shop(services, sidecar)


def test_a_retry_gets_the_result_however_it_passes_the_arguments(shop):
    rows = []

    @named()
    def add(customer, amount=5):
        rows.append(customer)
        return {"id": len(rows), "big": 2**70, "pair": (1, 2.0)}

    with run("r"):
        results = [add("ada"), add("ada", 5), add(amount=5, customer="ada")]
        add("bob")
        with step("again"):
            add("ada")
    assert results == [{"id": 1, "big": 2**70, "pair": [1, 2.0]}] * 3
    assert rows == ["ada", "bob", "ada"]


def test_a_call_in_another_spelling_is_refused(shop):
    paid = []
    pay = named()(lambda amount: paid.append(amount))
    with run("r"):
        pay("222.00")
        with pytest.raises(PossibleDuplicate, match="The call of function"):
            pay("$222.00")
    assert paid == ["222.00"]


def test_equal_calls_at_once_run_the_function_once_in_its_callers_thread(shop):
    threads = []

    @named()
    def slow():
        threads.append(threading.current_thread().name)
        time.sleep(0.2)
        return len(threads)

    with ThreadPoolExecutor(8, "caller") as pool:
        assert list(pool.map(lambda _: slow(), range(8))) == [1] * 8
    assert [name[:6] for name in threads] == ["caller"]


def test_an_abort_undoes_functions_and_http_calls_from_last_to_first(shop):
    undone = []
    first = named(undo=lambda result, x, *rest, flag: undone.append((result, x, rest, flag, shop.count())))(
        lambda a, *more, flag: "one"
    )
    second = named(undo=lambda result, b, a: undone.append((result, a, b, shop.count())))(lambda a, b: "two")
    with pytest.raises(KeyError), run("r") as job:
        first(1, 2, 3, flag=True)
        shop.post()
        second("a", "b")
        raise KeyError
    assert job.state == "undone"
    assert undone == [("two", "a", "b", 1), ("one", 1, (2, 3), True, 0)]


def test_an_exception_is_unknown_unless_it_says_that_nothing_happened(shop):
    raised = [NotDone(), ConnectionRefusedError(), TimeoutError("token=secret")]

    @named(not_done=ConnectionRefusedError)
    def send():
        raise raised.pop(0)

    for kind in (NotDone, ConnectionRefusedError, TimeoutError):
        with pytest.raises(kind):
            send()
    with pytest.raises(errors.OutcomeUnknown, match="the function raised TimeoutError") as refusal:
        send()
    assert "secret" not in shop.sidecar.command("effects", "show", refusal.value.effect)


@pytest.mark.parametrize(("found", "result", "runs"), [({"id": 7}, {"id": 7}, 1), (None, "new", 2), ([], None, 1)])
def test_a_lookup_settles_an_unknown_call_unless_it_gives_an_empty_value(shop, found, result, runs):
    calls = []

    @named(lookup=lambda: found, settle=0)
    def send():
        calls.append(1)
        if len(calls) == 1:
            raise TimeoutError
        return "new"

    with pytest.raises(TimeoutError):
        send()
    if result:
        assert send() == result
    else:
        with pytest.raises(errors.OutcomeUnknown, match="neither a result nor None"):
            send()
    assert len(calls) == runs


def test_no_lookup_calls_a_function_absent_that_is_still_running(guarded):
    calls, release = [], threading.Event()

    @effect(lookup=lambda: None, settle=0)
    def slow():
        calls.append(1)
        release.wait(30)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(slow)
        while '"unknown"' not in guarded.sidecar.command("effects", "list", "--json"):
            time.sleep(0.05)
        with pytest.raises(errors.OutcomeUnknown, match="still running"):
            slow()
        release.set()
        assert isinstance(first.exception(), errors.OutcomeUnknown)
    assert calls == [1]


@pytest.mark.parametrize(
    ("result", "refusal", "words"),
    [
        (date(2030, 1, 2), errors.ResultNotJson, "date is not JSON"),
        (float("nan"), errors.ResultNotJson, "not JSON"),
        ("x" * 2000, errors.ResultTooLarge, "limits.response_body"),
    ],
    ids=["date", "nan", "large"],
)
def test_a_result_that_cannot_be_stored_is_an_error_and_the_function_is_not_run_again(guarded, result, refusal, words):
    calls = []
    make = named(undo=lambda result: calls.append("undo"))(lambda: calls.append("run") or result)
    with run("r") as job:
        for _ in range(2):
            with pytest.raises(refusal, match=words):
                make()
        with pytest.raises(errors.RunStuck, match="needs the function's result"):
            job.abort()
    assert calls == ["run"]


def test_mistakes_are_refused_before_anything_runs(shop):
    calls = []
    effect(name="twice")(lambda: None)
    with pytest.raises(ValueError, match="already has an effect named 'twice'"):
        effect(name="twice")(lambda: None)
    with pytest.raises(ValueError, match="Pass name="):
        effect(lambda: None)
    with pytest.raises(TypeError, match="argument 'day' is not JSON"):
        named()(lambda day: calls.append(day))(date(2030, 1, 2))
    with pytest.raises(TypeError, match=r"must take \(result, a\)"):
        named(undo=lambda a: None)(lambda a: calls.append(a))(1)
    with pytest.raises(errors.MissingKey):
        named(key=lambda a: "")(lambda a: calls.append(a))(1)
    assert not calls


def test_a_key_holds_across_runs(shop):
    calls = []
    refund = named(key=lambda order, note: order)(lambda order, note: calls.append(order))
    for job in ("first", "second"):
        with run(job):
            refund("ü/1", "damaged")
    with pytest.raises(errors.KeyReused):
        refund("ü/1", "late")
    assert calls == ["ü/1"]


def test_a_route_adds_guards(guarded):
    paid = []
    pay = effect(name="pay_invoice")(lambda amount: paid.append(amount))
    with run("r"):
        with pytest.raises(errors.RequirementFailed):
            pay(100)
        pay(1)
        pay(2)
        with pytest.raises(errors.LimitReached):
            pay(3)
    assert paid == [1, 2]


def test_calls_inside_a_function_are_neither_deduplicated_nor_undone_but_are_guarded(guarded):
    inner_calls = []
    inner = named(undo=lambda result: inner_calls.append("undone"))(lambda: inner_calls.append("run"))

    def apologise(result):
        guarded.post("mails", text="Sorry")
        guarded.post("mails", text="Sorry")

    @named(undo=apologise)
    def order_two():
        inner(), inner()
        held = guarded.post("refunds", amount=500)
        guarded.sidecar.command("effects", "approve", held.json()["effect"])
        calls = [guarded.post(), guarded.post(), guarded.post("small", amount=100), held]
        return [call.status_code for call in [*calls, guarded.post("refunds", amount=500)]]

    with pytest.raises(KeyError), run("r") as job:
        assert order_two() == [201, 201, 422, 409, 201]
        raise KeyError
    assert job.state == "undone"
    assert [guarded.count(name) for name in ("orders", "small", "refunds", "mails")] == [2, 0, 1, 2]
    assert inner_calls == ["run", "run"]


@pytest.mark.parametrize(
    "undo",
    [
        lambda result: False,
        lambda result: {"ok": False},
        lambda result: 1 / 0,
        lambda result: httpx.Response(500),
        lambda result: subprocess.run([sys.executable, "-c", "raise SystemExit(1)"]),
    ],
)
def test_an_undo_that_fails_is_not_reported_as_undone(shop, undo):
    with pytest.raises(KeyError), run("r") as job:
        named(undo=undo)(lambda: 1)()
        raise KeyError
    assert job.state == "stuck"


@pytest.mark.parametrize(
    ("returned", "is_undone"),
    [
        (None, True),
        (True, True),
        ("Deleted", True),
        ({"ok": True}, True),
        ({"id": "re_1", "status": "succeeded"}, True),
        (httpx.Response(204), True),
        (subprocess.CompletedProcess([], 0), True),
        (SimpleNamespace(rowcount=1), True),
        (0, False),
        (1, False),
        ("no such row", False),
        ("E42", False),
        ([], False),
        ((False, "too late"), False),
        ({"message": "too late"}, False),
        ({"id": "re_1", "status": "declined"}, False),
        (httpx.Response(200, json={"ok": False}), False),
        (httpx.Response(302), False),
        (SimpleNamespace(rowcount=0), False),
        (ValueError("too late"), False),
        ((line for line in "never run"), False),
    ],
)
def test_only_a_known_success_confirms_an_undo(shop, returned, is_undone):
    undos = []
    with pytest.raises(KeyError), run("r") as job:
        named(undo=lambda result: undos.append(result) or returned)(lambda: 1)()
        raise KeyError
    assert (job.state, len(job.not_undone), undos) == ("undone", 0 if is_undone else 1, [1])


def test_an_argument_whose_keys_json_would_change_is_refused(shop):
    with pytest.raises(TypeError, match="must be strings"):
        named()(lambda seats: pytest.fail("it was run"))([{1: "ada"}])


def test_async_functions_and_their_undos_run_on_the_programs_loop(shop):
    loops = []

    async def release(result, seat):
        loops.append(asyncio.get_running_loop())

    @named(undo=release)
    async def hold(seat):
        await asyncio.sleep(0.05)
        loops.append(asyncio.get_running_loop())
        return seat

    async def main():
        with pytest.raises(KeyError):
            async with run("r"):
                assert await asyncio.gather(*(hold(n % 2) for n in range(40))) == [0, 1] * 20
                raise KeyError
        assert loops == [asyncio.get_running_loop()] * 4

    asyncio.run(main())


def test_a_cancelled_function_is_unknown(shop):
    began = asyncio.Event()

    @named()
    async def wait():
        began.set()
        await asyncio.sleep(30)

    async def main():
        task = asyncio.create_task(wait())
        await began.wait()
        task.cancel()
        with pytest.raises(errors.OutcomeUnknown, match="CancelledError"):
            await wait()

    asyncio.run(main())


def _declare_touch():
    return effect(name="touch", undo=lambda result, path: os.remove(path))(lambda path: Path(path).touch())


def _touch_and_die(path):
    with run("r"):
        _declare_touch()(path)
        if os.fork() == 0:  # a child that lives on must not look like an attached program
            time.sleep(5)
            os._exit(0)
        die()


def _serve_undos(path):
    _declare_touch()
    attach_effects()
    while os.path.exists(path):
        time.sleep(0.02)
    time.sleep(0.2)  # a multiprocessing child runs no exit handlers


def test_an_undo_waits_for_a_process_that_has_the_function_and_says_so(shop, tmp_path):
    path = tmp_path / "made"
    assert launch(_touch_and_die, str(path)) == KILLED
    shown = shop.sidecar.command("runs", "abort", "r", "--wait", "500ms")
    assert "no program that has the undo of function touch is attached" in shown
    assert path.exists()
    assert launch(_serve_undos, str(path)) == 0
    assert (shop.run("r")["state"], path.exists()) == ("undone", False)


LAUNCHED = """
import os, sys, requests
from idempotency_sidecar import effect

def note(line):
    with open("notes", "a") as file:
        print(line, file=file)

@effect(undo=lambda result: note("removed"))
def add():
    note("added")

requests.post(os.environ["SIDECAR_URL"] + "/shop/orders", json={}).raise_for_status()
add()
sys.exit(open("notes").read() == "added\\n")
"""


def test_the_next_launch_undoes_what_a_failed_launch_left_and_then_does_the_work(shop):
    folder = shop.sidecar.folder
    (folder / "agent.py").write_text(LAUNCHED)
    command = ["sidecar", "run", "--undo-on-failure", "--", sys.executable, "agent.py"]
    env = os.environ | {"SIDECAR_LISTEN": shop.sidecar.url.removeprefix("http://")}
    del env["SIDECAR_URL"]
    launches = [subprocess.run(command, cwd=folder, env=env, capture_output=True, timeout=50) for _ in range(2)]
    assert [launched.returncode for launched in launches] == [1, 0], launches
    assert ((folder / "notes").read_text().split(), shop.count()) == (["added", "removed", "added"], 1)
