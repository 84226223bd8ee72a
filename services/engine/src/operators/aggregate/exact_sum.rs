//! Sums doubles without rounding, so that the total does not depend on the order of the terms, on
//! where the seam falls, or on what was added and later retracted.
//!
//! The total is kept as doubles that share no bits, smallest first (Shewchuk's expansions). Real data
//! needs two or three.

use thawline_core::{Result, bail, codec};

#[derive(Clone, Default)]
pub struct ExactSum {
    parts: Vec<f64>,
    /// How many terms are NaN, positive infinity and negative infinity.
    specials: [i64; 3],
}

impl ExactSum {
    pub fn clear(&mut self) {
        self.parts.clear();
        self.specials = [0; 3];
    }

    #[inline]
    fn grow(&mut self, mut carry: f64) {
        self.parts.retain_mut(|part| {
            let sum = carry + *part;
            let taken = sum - carry;
            (*part, carry) = ((carry - (sum - taken)) + (*part - taken), sum);
            // Past an overflow the lost bits are NaN, and keeping them would grow without end.
            part.abs() > 0.0
        });
        self.parts.extend((carry != 0.0).then_some(carry));
    }

    #[inline]
    fn grow_by_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        self.grow(product);
        if b.abs() != 1.0 {
            self.grow(a.mul_add(b, -product));
        }
    }

    #[inline]
    pub fn add(&mut self, term: f64, times: i64) {
        match term {
            _ if term.is_finite() => self.grow_by_product(term, times as f64),
            f64::INFINITY => self.specials[1] += times,
            f64::NEG_INFINITY => self.specials[2] += times,
            _ => self.specials[0] += times,
        }
    }

    pub fn add_square(&mut self, term: f64, times: i64) {
        let square = term * term;
        self.add(square, times);
        self.add(if square.is_finite() { term.mul_add(term, -square) } else { 0.0 }, times);
    }

    /// `count * squares - sum * sum`, rounded only at the end, so that nothing cancels.
    pub fn spread(count: i64, sum: &Self, squares: &Self) -> Result<f64> {
        if sum.specials != [0; 3] || squares.specials != [0; 3] {
            return Ok(f64::NAN);
        }
        let mut scaled = Self::default();
        squares.parts.iter().for_each(|part| scaled.grow_by_product(*part, count as f64));
        sum.parts
            .iter()
            .for_each(|a| sum.parts.iter().for_each(|b| scaled.grow_by_product(-a, *b)));
        Ok(scaled.total()?.max(0.0) / count as f64)
    }

    /// The double nearest to the exact total.
    pub fn total(&self) -> Result<f64> {
        match self.specials.map(|count| count > 0) {
            [false, false, false] => {}
            [false, true, false] => return Ok(f64::INFINITY),
            [false, false, true] => return Ok(f64::NEG_INFINITY),
            _ => return Ok(f64::NAN),
        }
        let mut parts = self.parts.iter().rev().copied();
        let mut total = parts.next().unwrap_or(0.0);
        while let Some(part) = parts.next() {
            let sum = total + part;
            let lost = part - (sum - total);
            total = sum;
            if lost != 0.0 {
                // What looked like a tie is none if the next part pushes the same way.
                let rounded_away = total + 2.0 * lost;
                if parts.next().is_some_and(|next| (next < 0.0) == (lost < 0.0))
                    && rounded_away - total == 2.0 * lost
                {
                    total = rounded_away;
                }
                break;
            }
        }
        if !total.is_finite() {
            bail!(BadRecord, "overflow: a sum does not fit DOUBLE");
        }
        Ok(total)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let has_specials = self.specials != [0; 3];
        codec::write_bool(has_specials, out);
        self.specials
            .iter()
            .filter(|_| has_specials)
            .for_each(|count| codec::write_int(*count, out));
        codec::write_nested(out, |out| {
            self.parts.iter().for_each(|part| codec::write_float(*part, out))
        });
    }

    pub fn merge(&mut self, input: &mut &[u8]) {
        if codec::read_bool(input) {
            self.specials.iter_mut().for_each(|count| *count += codec::read_int(input));
        }
        codec::read_nested(input, |input| self.grow(codec::read_float(input)));
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_total_is_the_exact_sum_rounded_once() {
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..2_000 {
            let terms: Vec<i128> = (0..20)
                .map(|_| i128::from(random.random::<i16>()) << random.random_range(0..100))
                .collect();
            let mut sum = ExactSum::default();
            sum.add(f64::NAN, 1);
            terms.iter().for_each(|term| sum.add(*term as f64, 3));
            terms.iter().for_each(|term| sum.add(*term as f64, -2));
            sum.add(f64::NAN, -1);
            assert_eq!(sum.total().unwrap(), terms.iter().sum::<i128>() as f64);
        }
    }
}
