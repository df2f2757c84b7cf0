import pytest

from progopt.optimizers.host.parallel import run_jobs


def test_every_job_runs_to_its_end():
    done = []

    def job(number):
        yield
        done.append(number)

    run_jobs(map(job, range(100)))
    assert sorted(done) == list(range(100))


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failure_is_raised_once_the_other_job_has_stopped(failure):
    running = []

    def endless():
        running.append(True)
        try:
            while True:
                yield
        finally:
            running.pop()

    def failing():
        yield
        raise failure

    with pytest.raises(failure):
        run_jobs([failing(), endless()])
    assert not running
