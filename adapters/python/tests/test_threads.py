"""Threads, pools and processes are in the run of the code that gave them their work."""

import asyncio
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from idempotency_sidecar import current, errors, run, step


def joined(thread):
    thread.start()
    thread.join()


def by_subclass(work):
    class Worker(threading.Thread):
        def run(self):
            work()

    joined(Worker())


def by_executor(work):
    with ThreadPoolExecutor() as pool:
        pool.submit(work).result()


def by_callback(work):
    added = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(added.wait).add_done_callback(lambda _: work())
        added.set()


def by_loop(work):
    async def main():
        await asyncio.get_running_loop().run_in_executor(None, work)

    asyncio.run(main())


def by_thread_pool(work):
    with ThreadPool(1) as pool:
        pool.map(lambda _: work(), [1])


WAYS = {
    "Thread": lambda work: joined(threading.Thread(target=work)),
    "Timer": lambda work: joined(threading.Timer(0, work)),
    "subclass": by_subclass,
    "executor": by_executor,
    "callback": by_callback,
    "run_in_executor": by_loop,
    "ThreadPool": by_thread_pool,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_abort_undoes_what_a_thread_did(shop, way):
    with pytest.raises(ZeroDivisionError), run("trip"):
        for name in "ab":
            with step(name):
                WAYS[way](lambda: (shop.post(), shop.post("mails")))
        assert (shop.count(), shop.count("mails")) == (2, 0)
        raise ZeroDivisionError
    assert (shop.count(), shop.count("mails")) == (0, 0)


def test_nothing_sticks_to_a_pools_thread(shop):
    with ThreadPoolExecutor(1) as pool:
        with run("first"):
            pool.submit(shop.post).result()
        with pytest.raises(ZeroDivisionError), run("second"):
            pool.submit(shop.post).result()
            assert shop.count() == 2
            raise ZeroDivisionError
        assert pool.submit(current).result().run is None
    assert shop.count() == 1


def test_a_worker_that_outlives_its_block_must_name_its_run(shop):
    jobs, results = queue.Queue(), []

    def work():
        jobs.get()
        try:
            shop.post()
        except errors.Unguarded as error:
            results.append(error)
        with run("second") as second:
            results.append(current().step)
            shop.post()
        results.append(second.state)

    worker = threading.Thread(target=work)
    with run("first"), step("start"):
        worker.start()
    jobs.put("go")
    worker.join()
    assert "'first', whose block has ended" in str(results[0])
    assert (results[1:], shop.count()) == ([None, "committed"], 1)


PROCESSES = """
import multiprocessing, os, sys, urllib.request
from concurrent.futures import ProcessPoolExecutor
from idempotency_sidecar import run, step

def order(item):
    urllib.request.urlopen(os.environ["SIDECAR_URL"] + "/shop/orders", b'{"item": "%s"}' % item.encode()).close()

if __name__ == "__main__":
    processes = multiprocessing.get_context(sys.argv[1])
    with run("kept"):
        executor, pool = ProcessPoolExecutor(1, processes), processes.Pool(1)
        executor.submit(order, "kept").result()
    with run("undone") as undone:
        executor.submit(order, "a").result()
        with step("b"):
            pool.map(order, ["b"])
        with step("c"):
            process = processes.Process(target=order, args=["c"])
            process.start()
            process.join()
        undone.abort()
    pool.apply(order, ["outside"])
    pool.terminate()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_are_in_the_run_with_no_call_of_install(shop, tmp_path, method):
    (tmp_path / "program.py").write_text(PROCESSES)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, tmp_path / "program.py", method], env=env, check=True, timeout=120)
    assert [order["item"] for order in shop.services.find("/shop/orders")] == ["kept", "outside"]
    assert len(shop.run("undone")["effects"]) == 3
