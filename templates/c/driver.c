// How `distill eval` calls a header: doubles in and out, also for the integer target.
#include <math.h>
#include <stdint.h>

// Defined before any local variable can hide the function's name.
static __typeof__(DISTILL_POLICY) *const distill_policy = DISTILL_POLICY;

#pragma GCC visibility push(default)

int distill_fits(int inputs, int actions) {
#ifdef DISTILL_INPUTS
    if (inputs != DISTILL_INPUTS) return 0;
#endif
#ifdef DISTILL_ACTIONS
    if (actions != DISTILL_ACTIONS) return 0;
#endif
    return !DISTILL_DISCRETE || actions == 1;
}

void distill_act(const double *inputs, int input_count, double *actions, int action_count) {
    // The arrays have the largest size, as a hand-written script need not state its own.
#ifdef DISTILL_OBS_SHIFTS
    static const int obs_shifts[] = DISTILL_OBS_SHIFTS;
    static int16_t obs[DISTILL_MAX_INPUTS], action[DISTILL_MAX_INPUTS];
    for (int i = 0; i < input_count; i++) {
        const double scaled = fmin(fmax(rint(ldexp(inputs[i], obs_shifts[i])), -32767), 32767);
        obs[i] = isfinite(inputs[i]) ? (int16_t)scaled : -32768;
    }
#else
    static float obs[DISTILL_MAX_INPUTS], action[DISTILL_MAX_INPUTS];
    for (int i = 0; i < input_count; i++) obs[i] = (float)inputs[i];
#endif

#if DISTILL_DISCRETE
    actions[0] = distill_policy(obs);
#else
    distill_policy(obs, action);
    for (int i = 0; i < action_count; i++) {
        actions[i] = action[i];
#ifdef DISTILL_ACTION_SHIFTS
        static const int action_shifts[] = DISTILL_ACTION_SHIFTS;
        actions[i] = ldexp(actions[i], -action_shifts[i]);
#endif
    }
#endif
}
