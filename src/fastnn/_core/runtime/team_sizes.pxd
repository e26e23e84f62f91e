# Chooses a team's size by timing each turn, which is one parallel region. Results never depend on
# the size. The sizes are 1, 2, 4, ... up to the most allowed, which goes first. The size in use
# earns credit for the time that it saves over the best other size, and loses credit when it is
# slower. With no credit left it is replaced. So one slow turn changes nothing, but busy or distant
# cores soon do. Now and then a neighbouring size is tried: less often, the more it lost last time.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memset

cdef enum:
    LEVELS = 12  # level i has 2**i threads, or all of them
    FIRST_TRIAL = 16  # other sizes are first tried after so many times the first turn's length
    PATIENCE = 150  # the pause between a size's trials, as a multiple of the time that one loses
    # In nanoseconds:
    WARM_UP = 1_000_000  # forgiven in a size's first turn, when data changes caches
    TRIAL_CREDIT = 200_000
    MOST_CREDIT = 10_000_000
    SHORTEST_TURN = 500_000
    SHORTEST_TENURE = 2_000_000  # before a size may be interrupted for another's trial
    SHORTEST_PAUSE = 10_000_000
    MEMORY = 20_000_000  # over which a speed is averaged


cdef struct Candidate:
    double time  # of its recent turns
    double work  # done in that time, or 0 if it has had no turn
    double credit
    double pause  # before its next trial
    double due  # on the record's clock


cdef struct Record:  # of one kind and shape of job
    uint64_t key
    int level
    bint waking  # the next turn wakes threads, which can be slow, so its time is ignored
    double clock  # the time that these jobs have taken
    double tenure  # the time since the size last changed
    double lost  # the time lost to the best other size, since then
    Candidate sizes[LEVELS]


cdef inline int top_level(int threads) noexcept nogil:
    cdef int level = 0
    while 1 << level < threads and level + 1 < LEVELS:
        level += 1
    return level


cdef inline Record new_record(uint64_t key, int threads) noexcept nogil:
    cdef Record record
    memset(&record, 0, sizeof(Record))
    record.key, record.level, record.waking = key, top_level(threads), True
    return record


cdef inline int size_of(const Record* record, int threads) noexcept nogil:
    return min(threads, 1 << record.level)


cdef inline void change_size(Record* record, int level, double pause) noexcept nogil:
    record.sizes[record.level].due = record.clock + pause
    record.waking = level > record.level
    record.level, record.tenure, record.lost = level, 0, 0
    record.sizes[level].credit = max(record.sizes[level].credit, <double>TRIAL_CREDIT)


cdef inline void give_way(Record* record, int rival) noexcept nogil:
    cdef Candidate* own = record.sizes + record.level
    cdef double pause = PATIENCE * max(record.lost, <double>TRIAL_CREDIT)
    if rival < record.level:  # a large team may have been unlucky, so its pauses start short
        pause = min(pause, max(4 * own.pause, 8 * record.lost, <double>SHORTEST_PAUSE))
    else:  # a small team's speed is steady, and the large one is always held against it
        pause *= 4
    own.pause = pause
    change_size(record, rival, pause)


cdef inline void start_trial_if_due(Record* record, int top) noexcept nogil:
    cdef int level
    for level in range(record.level - 1, record.level + 2, 2):
        if 0 <= level <= top and record.sizes[level].due <= record.clock:
            record.sizes[level].time = record.sizes[level].work = record.sizes[level].credit = 0
            change_size(record, level, SHORTEST_PAUSE)
            return


cdef inline void note_turn(
    Record* record, int top, double elapsed, double busy, double work
) noexcept nogil:
    """Judge a turn. `busy` is the threads' total time outside barriers: one thread needs no more.

    If `work` is 0 (unknown), `busy` takes its place, and no smaller team needs a trial.
    """
    cdef Candidate* own = record.sizes + record.level
    cdef double kept = MEMORY / (MEMORY + elapsed), rival_time = busy if record.level else INFINITY
    cdef bint tries = work > 0 or record.level == 0
    cdef const Candidate* other
    cdef int level, rival = 0
    work = work or busy
    for level in range(top + 1):
        other = record.sizes + level
        if level != record.level and work * other.time < rival_time * other.work:
            rival, rival_time = level, work * other.time / other.work
    record.lost += elapsed - rival_time
    if record.waking:
        record.waking = False
        return
    if record.clock == 0:
        own.credit = MOST_CREDIT
        for level in range(top):
            record.sizes[level].due = FIRST_TRIAL * min(elapsed, busy)
    if record.tenure == 0:
        own.credit += min(max(elapsed - rival_time, 0), WARM_UP + elapsed / 8)
    record.clock, record.tenure = record.clock + elapsed, record.tenure + elapsed
    own.time, own.work = kept * own.time + elapsed, kept * own.work + work
    own.credit += rival_time - elapsed
    if own.credit > MOST_CREDIT:
        own.credit, own.pause = MOST_CREDIT, 0
    if own.credit < 0:
        give_way(record, rival)
    elif tries and record.tenure > SHORTEST_TENURE:
        start_trial_if_due(record, top)
