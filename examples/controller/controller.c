/* Model-predictive control of a pendulum, on a gradient that model.py exports. No Python runs here. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cost.h"

enum { STEPS = 40 };
static const double DT = 0.05, MOST_TORQUE = 2;

/* Improves the torques by projected gradient descent. Gives the exported function's code. */
static int plan(double *torques, const double *state, double *value, void *work) {
    double gradient[STEPS];
    for (int iteration = 0; iteration < 50; iteration++) {
        const int code = cost(torques, state, value, gradient, work);
        if (code) return code;
        for (int i = 0; i < STEPS; i++)
            torques[i] = fmax(-MOST_TORQUE, fmin(MOST_TORQUE, torques[i] - gradient[i]));
    }
    return 0;
}

int main(void) {
    double state[2] = {3, 0}, torques[STEPS] = {0}, value;
    void *work = malloc(COST_WORK_BYTES);
    for (int tick = 0; tick <= 160; tick++) {
        if (!work || plan(torques, state, &value, work)) return 1;
        if (tick % 20 == 0) printf("t = %.0f  angle %6.3f  torque %6.3f  cost %.4f\n", tick * DT, state[0], torques[0], value);
        state[1] += DT * (sin(state[0]) - 0.1 * state[1] + torques[0]);
        state[0] += DT * state[1];
        for (int i = 1; i < STEPS; i++) torques[i - 1] = torques[i];
    }
    free(work);
    puts(fabs(state[0]) < 0.01 ? "The pendulum is upright." : "The pendulum fell.");
    return 0;
}
