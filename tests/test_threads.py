from threadpoolctl import threadpool_info, threadpool_limits

from pymc_nhms.threads import one_blas_thread


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_users_that_overlap_leave_the_threads_as_they_were():
    with threadpool_limits(2, "blas"):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
