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
    fn any_numbers_come_back_with_their_extremes() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let choices = [0, 1, 2, 3, 4, 1 << 62, u64::MAX >> 1];
            let numbers: Vec<_> = (0..length).map(|_| random.choice(choices).unwrap()).collect();
            let runs: Runs = numbers.iter().copied().collect();
            assert_eq!(runs.iter().collect::<Vec<_>>(), numbers);
            assert_eq!(runs.extremes().min(), numbers.iter().copied().min());
            assert_eq!(runs.extremes().max(), numbers.iter().copied().max());
        }
    }
}
