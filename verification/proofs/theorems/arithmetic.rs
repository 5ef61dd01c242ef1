//! Lemmas about products, which the solver doesn't find by itself.

use super::logic::geometry::divide;

/// Multiplying by a rounded-up reciprocal divides exactly, while the error stays below one. The
/// fraction then tells how the remainder compares with any `bound`.
//@ requires 2 <= divisor && divisor < 1 << 30 && number < 1 << 30 && bound <= divisor
//@ requires reciprocal == usize::MAX / divisor + 1
//@ ensures result == divide(number, reciprocal) && result.0 == number / divisor
//@ ensures (result.1 < bound * reciprocal) == (number % divisor < bound)
pub fn reciprocal_divides(
    number: usize,
    divisor: usize,
    reciprocal: usize,
    bound: usize,
) -> (usize, usize) {
    let (quotient, remainder) = (number / divisor, number % divisor);
    let excess = (reciprocal as u128 * divisor as u128 - (1u128 << 64)) as usize;
    assert!(excess < divisor && reciprocal > 1 << 34);
    assert!(quotient * excess <= number);
    let fraction = quotient * excess + remainder * reciprocal;
    assert!(
        number as u128 * reciprocal as u128 == quotient as u128 * (1u128 << 64) + fraction as u128
    );
    assert!(divide(number, reciprocal) == (quotient, fraction));
    (quotient, fraction)
}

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
