cdef class Restoring:
    """A `with` block that calls `change`, and then `undo` even if Ctrl-C arrives on the way.

    Python can raise KeyboardInterrupt on entering any Python function, `__exit__` too, but not on
    entering a compiled one. `undo` must be safe to repeat, and to call after part of `change`.
    """

    cdef object change, undo

    def __init__(self, change, undo):
        self.change, self.undo = change, undo

    def __enter__(self):
        self.call_or_undo(self.change)

    def __exit__(self, *_error):
        self.call_or_undo(self.undo)

    cdef call_or_undo(self, function):
        try:
            function()
        except BaseException:
            self.undo()
            raise
