include "passes.pxd"
