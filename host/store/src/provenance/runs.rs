//! Lists of numbers that mostly rise in even steps, such as ids and offsets.

use serde::{Deserialize, Serialize};

/// Each pair is a difference from the number before, and how often it repeats. The first number
/// differs from zero.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Runs(Vec<(i64, u32)>);

impl Runs {
    pub fn zeros(count: usize) -> Self {
        Self(vec![(0, count as u32)])
    }

    /// The numbers of these items. It is quicker than `collect` for the usual list, whose steps are all equal.
    pub fn of<T: Copy>(items: &[T], number: impl Fn(T) -> u64) -> Self {
        let numbers = items.iter().map(|&item| number(item));
        let steps = std::iter::zip(items, items.get(1..).unwrap_or_default())
            .map(|(&item, &next)| number(next).wrapping_sub(number(item)));
        // The fold has no early exit, so that it is vectorized.
        match steps.clone().next() {
            Some(step) if steps.fold(0, |odd, other| odd | (other ^ step)) == 0 => {
                Self(vec![(number(items[0]) as i64, 1), (step as i64, items.len() as u32 - 1)])
            }
            _ => numbers.collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|&(_, times)| times as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let steps = self.0.iter().flat_map(|&(step, times)| (0..times).map(move |_| step));
        steps.scan(0u64, |last, step| {
            *last = last.wrapping_add_signed(step);
            Some(*last)
        })
    }

    /// The first and last number of each run, among which are the lowest and the highest.
    pub fn extremes(&self) -> impl Iterator<Item = u64> {
        let ends = self.0.iter().scan(0u64, |last, &(step, times)| {
            let first = last.wrapping_add_signed(step);
            *last = last.wrapping_add_signed(step.wrapping_mul(times.into()));
            Some([first, *last])
        });
        ends.flatten()
    }
}

impl FromIterator<u64> for Runs {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let (mut runs, mut last, mut step, mut times) = (Vec::new(), 0u64, 0, 0);
        for number in numbers {
            let difference = number.wrapping_sub(last) as i64;
            last = number;
            if difference != step {
                runs.extend((times > 0).then_some((step, times)));
                (step, times) = (difference, 0);
            }
            times += 1;
        }
        runs.extend((times > 0).then_some((step, times)));
        Self(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::Runs;

    #[test]
    fn consecutive_ids_take_two_runs() {
        assert_eq!((500..1500).collect::<Runs>().0, [(500, 1), (1, 999)]);
    }

    #[test]
    fn even_steps_come_back_at_every_length() {
        for (first, step) in [(0, 0), (3, 0), (1, 1), (500, 1), (500, -7)] {
            for length in 0..40 {
                let numbers = Vec::from_iter((0..length).map(|nth| (first + nth * step) as u64));
                assert_eq!(Vec::from_iter(Runs::of(&numbers, u64::from).iter()), numbers);
            }
        }
    }

    #[test]
    fn any_numbers_come_back_with_their_extremes() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let choices = [0, 1, 2, 3, 4, 1 << 62, u64::MAX >> 1];
            let numbers: Vec<_> = (0..length).map(|_| random.choice(choices).unwrap()).collect();
            let runs = Runs::of(&numbers, u64::from);
            assert_eq!(runs.iter().collect::<Vec<_>>(), numbers);
            assert_eq!(runs.extremes().min(), numbers.iter().copied().min());
            assert_eq!(runs.extremes().max(), numbers.iter().copied().max());
        }
    }
}
