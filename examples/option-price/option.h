// Shared by both backends, which define FUNCTION as they mark a helper of a kernel.

typedef struct { float spot, strike, rate, volatility, years; } Option;

// Today's value of what one path of geometric Brownian motion pays, from two numbers in [0, 1).
FUNCTION float discounted_payoff(Option o, float u, float v)
{
    float normal = sqrt(-2 * log(1 - u)) * cos(6.2831853f * v);
    float drift = (o.rate - o.volatility * o.volatility / 2) * o.years;
    float price = o.spot * exp(drift + o.volatility * sqrt(o.years) * normal);
    return exp(-o.rate * o.years) * fmax(price - o.strike, 0.0f);
}
