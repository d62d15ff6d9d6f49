// Smooth a noisy analog input, and estimate how fast it changes. Open the Serial Plotter.
#include <kalmite.h>

KALMITE_DEFINE(trend, float, 2, 1)

// The level in counts, and its change in counts per sample.
static const trend_model model = {
    /* F */ {{1, 1}, {0, 1}},
    /* H */ {{1, 0}},
    /* Q */ {{0, 0}, {0, 0.001f}},
    /* R */ {{9}},
};
static trend_filter kf;

void setup()
{
    Serial.begin(115200);
    kf.P[0][0] = 1e6f; // the level could be anything
    kf.P[1][1] = 1;
}

void loop()
{
    float measurement = analogRead(A0);
    if (trend_step(&kf, &model, &measurement) == KALMITE_OK) {
        Serial.print(measurement);
        Serial.print(' ');
        Serial.println(kf.x[0]);
    }
    delay(10);
}
