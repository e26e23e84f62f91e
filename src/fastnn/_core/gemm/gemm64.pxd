include "gemm.pxd"
