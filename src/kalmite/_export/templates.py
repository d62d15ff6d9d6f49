"""The storage and dispatch of an exported Kalman filter. Its arithmetic comes from kalmite.h.

A line that ends in `@feature` is only for models that have the feature, and one that ends in
`@!feature` for those that lack it.
"""

import re


def select(template: str, **features: bool) -> str:
    """The lines of a template that suit these features."""

    def line(found: re.Match[str]) -> str:
        return f"{found[1]}\n" if features[found[3]] != bool(found[2]) else ""

    return re.sub(r"(?m)^(.*?) *@(!?)(\w+)\n", line, template)


FILTER = """\
typedef struct ${name}_filter {
    $real x[$n], P[$n][$n];
    $real memory_[$memory];
    int form_;
} ${name}_filter;
"""

INIT = """\
KALMITE_FUNCTION void ${name}_init(${name}_filter *kf)
{
    kalmite_copy_$real($n, ${name}_x0_, kf->x);                @x0
    kalmite_clear_$real($n, kf->x);                            @!x0
    kalmite_copy_$real($n * $n, ${name}_P0_, ($real *)kf->P);  @full_P0
    kalmite_clear_$real($n * $n, ($real *)kf->P);              @!full_P0
    for (int i = 0; i < $n; i++) {                             @!full_P0
        kf->P[i][i] = $variance;                               @!full_P0
    }                                                          @!full_P0
    kalmite_clear_$real($memory, kf->memory_);
    kf->form_ = KALMITE_UNCHECKED;
}
"""

TRANSITION = """\
/* F, Q and B, row after row. */
typedef struct {
    $real entries[$length];
} ${name}_transition_;

static const ${name}_transition_ ${name}_step_transition_ = {{    @!dt
KALMITE_INLINE ${name}_transition_ ${name}_discretize_($real dt)  @dt
{                                                                 @dt
    const ${name}_transition_ transition = {{                     @dt
$rows}};                                                          @!dt
$rows    }};                                                      @dt
    (void)dt;                                                     @dt
    return transition;                                            @dt
}                                                                 @dt
"""

# How the two functions begin, in either kind of model.
REDO = """\
/* The UD step, for the first step and for those that plain P cannot make. */
KALMITE_APART kalmite_status ${name}_redo_(${name}_filter *kf, int predict, int update,
    $inputs)
{
    const ${name}_transition_ timed = ${name}_discretize_(dt), *transition = &timed;  @dt
    if (dt < 0 || !kalmite_is_finite_$real(1, &dt)) {                                 @dt
        return KALMITE_BAD_INPUT;                                                     @dt
    }                                                                                 @dt
    if (!kalmite_is_finite_$real($length, timed.entries)) {                           @dt
        return KALMITE_OVERFLOW;                                                      @dt
    }                                                                                 @dt
    const ${name}_transition_ *transition = &${name}_step_transition_;                @!dt
"""

RUN = """\
KALMITE_INLINE kalmite_status ${name}_run_(${name}_filter *kf, int predict, int update,
    $inputs)
{
    if (kf->form_ == KALMITE_PLAIN) {                                                     @!dt
        const ${name}_transition_ *transition = &${name}_step_transition_;                @!dt
    if (kf->form_ == KALMITE_PLAIN && dt >= 0) {                                          @dt
        const ${name}_transition_ timed = ${name}_discretize_(dt), *transition = &timed;  @dt
"""

# A model that is one block.
WHOLE = """\
KALMITE_INLINE kalmite_call_$real ${name}_call_(const $real *F, int predict, int update,
    const $real *z, const $real *u)
{
    const $real *Q = F + $n * $n, *B = Q + $n * $n;
    kalmite_call_$real call = {
        $n, update ? $m : 0, $controls, predict ? F : NULL, Q, B, u,
        ${name}_H_, ${name}_R_, z, NULL};
    return call;
}

$redo
    $real work[KALMITE_BELIEF($n) + KALMITE_UD_WORK($n, $m)];
    kalmite_call_$real call = ${name}_call_(transition->entries, predict, update, z, $u);
    $real white[KALMITE_WHITE($n, $m)];          @correlated
    if (update) {                                @correlated
        kalmite_whiten_$real(&call, white);      @correlated
    }                                            @correlated
    return kalmite_try_ud_$real(&call, work, ($real *)kf, &kf->form_);
}

$run
        $real work[KALMITE_JOSEPH_WORK($n, $m)];
        kalmite_call_$real call = ${name}_call_(transition->entries, predict, update, z, $u);
        $real white[KALMITE_WHITE($n, $m)];      @correlated
        if (update) {                            @correlated
            kalmite_whiten_$real(&call, white);  @correlated
        }                                        @correlated
        if (kalmite_try_joseph_${style}_$real(&call, work, kf->x, ($real *)kf->P, kf->memory_,
            NULL)) {
            return KALMITE_OK;
        }
    }
    return ${name}_redo_(kf, predict, update, $arguments);
}
"""

# A model that is several blocks.
GROUP = """\
/* The model falls into independent blocks, so P between two of them stays zero and is never read.
   Blocks with equal matrices form a group. */
typedef struct {
    int blocks, n, m, correlated;
    int transition, memory;         /* where the group's F, Q, B and its private memory begin */
    const int *states, *components; /* each block's places in x and in z */
    const $real *H, *R;
} ${name}_group_;
"""

MOVES = """\
/* Copy one block's x, P and `count` numbers of its memory out of a filter. */
$storage void ${name}_gather_$how(const ${name}_filter *kf, const ${name}_group_ *group,
    int block, int count, $real *belief)
{
    const int n = group->n, *states = group->states + block * n;
    const $real *memory = kf->memory_ + group->memory + block * KALMITE_MEMORY(n);
    ${unroll}for (int i = 0; i < n; i++) {
        belief[i] = kf->x[states[i]];
        ${unroll}for (int j = 0; j < n; j++) {
            belief[n + i * n + j] = kf->P[states[i]][states[j]];                       @!flat
            /* P is symmetric, so each pair is loaded once. */                         @flat
            const int row = states[i < j ? j : i], column = states[i < j ? i : j];     @flat
            belief[n + i * n + j] = kf->P[row][column];                                @flat
        }
    }
    kalmite_copy_$how$real(count, memory, belief + n + n * n);
}

/* Copy them back. */
$storage void ${name}_scatter_$how(${name}_filter *kf, const ${name}_group_ *group,
    int block, int count, const $real *belief)
{
    const int n = group->n, *states = group->states + block * n;
    $real *memory = kf->memory_ + group->memory + block * KALMITE_MEMORY(n);
    ${unroll}for (int i = 0; i < n; i++) {
        kf->x[states[i]] = belief[i];
        ${unroll}for (int j = 0; j < n; j++) {
            kf->P[states[i]][states[j]] = belief[n + i * n + j];
        }
    }
    kalmite_copy_$how$real(count, belief + n + n * n, memory);
}

/* One block's share of a call on the whole filter. Its components are put in z. */
$storage kalmite_call_$real ${name}_share_$how(const ${name}_group_ *group, int block,
    const kalmite_call_$real *whole, $real *z)
{
    const int n = group->n, m = whole->m ? group->m : 0;
    kalmite_call_$real call = {
        n, m, whole->controls, NULL, NULL, NULL, whole->u, group->H, group->R, z, NULL};
    if (whole->F) {
        call.F = whole->F + group->transition;
        call.Q = call.F + n * n;
        call.B = call.Q + n * n;
    }
    ${unroll}for (int i = 0; i < m; i++) {
        z[i] = whole->z[group->components[block * m + i]];
    }
    return call;
}
"""

SPLIT = """\
KALMITE_INLINE kalmite_call_$real ${name}_call_(const $real *F, int predict, int update,
    const $real *z, const $real *u)
{
    kalmite_call_$real call = {
        $n, update ? $m : 0, $controls, predict ? F : NULL, NULL, NULL, u,
        NULL, NULL, z, NULL};
    return call;
}

$redo
    const kalmite_call_$real whole = ${name}_call_(transition->entries, predict, update, z, $u);
    const ${name}_group_ *group, *end = ${name}_groups_ + $groups;
    $real beliefs[$beliefs], *belief = beliefs;
    $real work[KALMITE_UD_WORK($most_n, $most_m)], components[$most_m];
    $real white[KALMITE_WHITE($most_n, $most_m)];      @correlated
    int worst = KALMITE_PLAIN;
    for (group = ${name}_groups_; group < end; group++) {
        for (int block = 0; block < group->blocks; block++) {
            kalmite_call_$real call = ${name}_share_(group, block, &whole, components);
            int form = kf->form_;
            if (group->correlated && call.m) {         @correlated
                kalmite_whiten_$real(&call, white);    @correlated
            }                                          @correlated
            ${name}_gather_(kf, group, block, KALMITE_MEMORY(group->n), belief);
            kalmite_status status = kalmite_run_ud_$real(&call, work, belief, &form);
            if (status != KALMITE_OK) {
                return status;
            }
            worst = KALMITE_MAX(worst, form);
            belief += KALMITE_BELIEF(group->n);
        }
    }
    for (group = ${name}_groups_, belief = beliefs; group < end; group++) {
        for (int block = 0; block < group->blocks; block++) {
            ${name}_scatter_(kf, group, block, KALMITE_MEMORY(group->n), belief);
            belief += KALMITE_BELIEF(group->n);
        }
    }
    kf->form_ = worst;
    return KALMITE_OK;
}

/* Step copies of a group's blocks on plain P. Returns whether all may be kept. */
KALMITE_INLINE int ${name}_try_(const ${name}_filter *kf, const ${name}_group_ *group,
    $real *tried, const kalmite_call_$real *whole)
{
    const int n = group->n;
    ${unroll_blocks}for (int block = 0; block < group->blocks; block++) {
        $real *x = tried + block * n * (n + 2), *P = x + n, *lowest = P + n * n;
        $real work[KALMITE_JOSEPH_WORK($most_n, $most_m)], components[$most_m];
        kalmite_call_$real call = ${name}_share_$how(group, block, whole, components);
        $real white[KALMITE_WHITE($most_n, $most_m)];  @correlated
        if (group->correlated && call.m) {             @correlated
            kalmite_whiten_$real(&call, white);        @correlated
        }                                              @correlated
        ${name}_gather_$how(kf, group, block, n, x);
        if (!kalmite_try_joseph_${style}_$real(&call, work, x, P, lowest, NULL)) {
            return 0;
        }
    }
    return 1;
}

KALMITE_INLINE void ${name}_keep_(${name}_filter *kf, const ${name}_group_ *group,
    const $real *tried)
{
    const int n = group->n;
    ${unroll_blocks}for (int block = 0; block < group->blocks; block++) {
        ${name}_scatter_$how(kf, group, block, n, tried + block * n * (n + 2));
    }
}

$run
        const kalmite_call_$real whole = ${name}_call_(transition->entries, predict, update, z, $u);
        $real tried[$tried];
        if ($tries) {
$keeps            return KALMITE_OK;
        }
    }
    return ${name}_redo_(kf, predict, update, $arguments);
}
"""
