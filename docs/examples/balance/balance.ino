// Balances a pole on a cart. Send four numbers over the serial port (position, velocity, angle
// and angular velocity, in thousandths), and it answers with the side to push towards.
//
// policy.h comes from: distill emit CartPole-v1/eigen-5bit --target c --integer -o policy.h

#include "policy.h"

const int8_t SHIFTS[POLICY_INPUTS] = POLICY_OBS_SHIFTS;

void setup() {
    Serial.begin(115200);
    pinMode(LED_BUILTIN, OUTPUT);
}

void loop() {
    if (!Serial.available()) return;
    int16_t obs[POLICY_INPUTS];
    for (int i = 0; i < POLICY_INPUTS; i++) {
        const int32_t thousandths = policy_clip(Serial.parseInt(), -8000, 8000);
        obs[i] = policy_clip(thousandths * (1L << SHIFTS[i]) / 1000, -32767, 32767);
    }
    Serial.readStringUntil('\n');
    const int right = policy(obs);
    digitalWrite(LED_BUILTIN, right);
    Serial.println(right ? "right" : "left");
}
