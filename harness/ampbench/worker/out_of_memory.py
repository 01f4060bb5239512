"""The errors by which NVIDIA's libraries report a lack of memory, under any framework."""

import re

CERTAIN = re.compile(r"CU(DNN|BLAS|FFT|SOLVER|SPARSE)_\w*ALLOC(ATION)?_FAILED|CUDA_ERROR_OUT_OF_MEMORY")
# No algorithm's workspace fitted. cuDNN says the same of a convolution that it has no algorithm for.
LIKELY = re.compile(r"(FIND|GET) was unable to find an engine|Unable to find a valid cuDNN algorithm")


def library_ran_out(error: BaseException) -> bool:
    return bool(CERTAIN.search(str(error)))


def library_may_have_run_out(error: BaseException) -> bool:
    return bool(LIKELY.search(str(error)))
