//! Lemmas about products, which the solver doesn't find by itself.

/// Multiplying by a rounded-up reciprocal divides exactly, while the error stays below one.
//@ requires divisor > 0 && number * divisor <= scale && reciprocal == scale.div_ceil(divisor)
//@ requires scale > 0
//@ ensures number * reciprocal / scale == number / divisor
pub fn reciprocal_divides(number: usize, divisor: usize, scale: usize, reciprocal: usize) {}

/// A word is a fraction of 2^64.
//@ requires whole > 0
//@ ensures (word as u128 * whole as u128) >> 64 < whole as u128
pub fn fraction_is_less(word: usize, whole: usize) {}

//@ requires unit > 0 && factor * number <= usize::MAX
//@ ensures number % unit == 0 ==> factor * number % unit == 0
pub fn product_is_multiple(factor: usize, number: usize, unit: usize) {
    if number % unit == 0 {
        quotient_is_unique(factor * number, unit, factor * (number / unit), 0);
    }
}

//@ requires remainder < divisor && number == quotient * divisor + remainder
//@ ensures number / divisor == quotient && number % divisor == remainder
pub fn quotient_is_unique(number: usize, divisor: usize, quotient: usize, remainder: usize) {}
