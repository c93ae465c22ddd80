//! What is measured of each candidate, and what to make of it.

use serde::Serialize;

use crate::predict::Verdicts;
use crate::reduce::Stats;
use crate::score::TAIL_LEVELS;
use crate::special::lanes::bits_where;

/// Coverage is counted for intervals of mass 5%, 10% and so on; 90% is the one reported.
const STEPS: usize = 20;
const REPORTED_STEP: usize = 18;
/// The least training rows of each class of group.
const SIZES: [f64; 6] = [0.0, 1.0, 2.0, 5.0, 20.0, 100.0];
/// With this share of rows at one value, the log score no longer ranks the models.
const PILED_SHARE: f64 = 1.0 / 3.0;
/// A model's error may exceed the lowest by this share. Errors are mostly noise, so small gaps matter.
const ERROR_MARGIN: f64 = 0.005;

/// How one candidate predicted the held-out rows.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// `raw`, `global`, a model, or the transform under which normal-gamma was fitted.
    pub name: String,
    /// The flags that select it, if `fit` offers it.
    pub flags: Option<Vec<String>>,
    /// The root mean squared error of its predictive median.
    pub rmse: f64,
    /// Its mean log predictive density, in the values' own units. Higher is better.
    pub log_score: f64,
    /// The share of rows inside its 90% predictive interval.
    pub coverage: f64,
    /// The same, by the number of training rows in the row's group.
    pub coverage_by_size: Vec<Coverage>,
    /// Pairs of claimed and observed coverage.
    pub coverage_by_level: Vec<(f64, f64)>,
    /// For some levels, the share of rows whose p-value is below it.
    pub share_below: Vec<(f64, f64)>,
}

/// The coverage for groups of some sizes.
#[derive(Clone, Debug, Serialize)]
pub struct Coverage {
    /// The range of training rows, such as `2-4`.
    pub size: String,
    /// The held-out rows of such groups.
    pub rows: u64,
    /// The share of them inside the 90% interval.
    pub coverage: f64,
}

/// Counts the rows at the values where they pile up in practice: the lowest, the highest and zero.
#[derive(Clone, Copy, Default)]
struct Piles([(f64, u64); 3]);

impl Piles {
    fn of(values: &[f64]) -> Self {
        let (lowest, highest) =
            values.iter().fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        Self([lowest, highest, 0.0].map(|at| (at, values.iter().filter(|&&value| value == at).count() as u64)))
    }

    fn add(&mut self, other: Self) {
        for ((own, other), outwards) in self.0.iter_mut().zip(other.0).zip([-1.0, 1.0, 0.0]) {
            if own.0 == other.0 {
                own.1 += other.1;
            } else if own.1 == 0 || outwards * other.0 > outwards * own.0 {
                *own = other;
            }
        }
    }

    fn largest(&self) -> u64 {
        self.0.iter().fold(0, |most, pile| most.max(pile.1))
    }
}

/// Each group's place in [`SIZES`].
pub fn size_classes(groups: &[Stats]) -> Vec<u8> {
    groups.iter().map(|group| SIZES[1..].iter().filter(|&&least| group.n >= least).count() as u8).collect()
}

#[derive(Clone, Default)]
pub struct Scores {
    /// Some value lay outside the candidate's domain.
    pub is_out: bool,
    piles: Piles,
    squared_errors: f64,
    log_densities: f64,
    /// Rows by the size of their group, and by the narrowest interval that holds them.
    rows: [[u64; STEPS]; SIZES.len()],
    below: [u64; TAIL_LEVELS.len()],
}

impl Scores {
    pub fn count(&mut self, values: &[f64], sizes: &[u8], verdicts: &Verdicts) {
        self.squared_errors +=
            values.iter().zip(&verdicts.centres).map(|(value, centre)| (value - centre).powi(2)).sum::<f64>();
        self.log_densities += verdicts.log_densities.iter().sum::<f64>();
        for (&size, &p_value) in sizes.iter().zip(&verdicts.p_values) {
            self.rows[usize::from(size)][STEPS - 1 - ((p_value * STEPS as f64) as u32 as usize).min(STEPS - 1)] += 1;
        }
        for (below, level) in self.below.iter_mut().zip(TAIL_LEVELS) {
            *below += bits_where(&verdicts.p_values, |p_value| p_value < level).count_set_bits() as u64;
        }
    }

    /// Every candidate sees the same values, so only one needs this.
    pub fn count_piles(&mut self, values: &[f64]) {
        self.piles.add(Piles::of(values));
    }

    pub fn add(&mut self, other: &Self) {
        self.is_out |= other.is_out;
        self.piles.add(other.piles);
        self.squared_errors += other.squared_errors;
        self.log_densities += other.log_densities;
        let counts = self.rows.as_flattened_mut().iter_mut().chain(&mut self.below);
        counts.zip(other.rows.as_flattened().iter().chain(&other.below)).for_each(|(total, count)| *total += count);
    }

    /// Whether so many rows hold one exact value that a density rewards little but a narrow peak there.
    pub fn is_piled(&self) -> bool {
        let (pile, rows) = (self.piles.largest(), self.rows.as_flattened().iter().sum::<u64>());
        pile > 1 && pile as f64 >= PILED_SHARE * rows as f64
    }

    pub fn finish(self, name: String, flags: Option<Vec<String>>) -> Candidate {
        let within =
            |classes: &[[u64; STEPS]], steps: usize| classes.iter().flat_map(|class| &class[..steps]).sum::<u64>();
        let share =
            |classes: &[[u64; STEPS]], steps: usize| within(classes, steps) as f64 / within(classes, STEPS) as f64;
        let by_size = self.rows.chunks(1).enumerate().map(|(place, class)| {
            let size = match SIZES.get(place + 1).map(|next| next - 1.0) {
                None => format!("{}+", SIZES[place]),
                Some(most) if most == SIZES[place] => most.to_string(),
                Some(most) => format!("{}-{most}", SIZES[place]),
            };
            Coverage { size, rows: within(class, STEPS), coverage: share(class, REPORTED_STEP) }
        });
        let rows = within(&self.rows, STEPS) as f64;
        Candidate {
            name,
            flags,
            rmse: (self.squared_errors / rows).sqrt(),
            log_score: self.log_densities / rows,
            coverage: share(&self.rows, REPORTED_STEP),
            coverage_by_size: by_size.filter(|coverage| coverage.rows > 0).collect(),
            coverage_by_level: (0..=STEPS)
                .map(|steps| (steps as f64 / STEPS as f64, share(&self.rows, steps)))
                .collect(),
            share_below: TAIL_LEVELS.into_iter().zip(self.below.map(|below| below as f64 / rows)).collect(),
        }
    }
}

/// The model with the highest log score. But `known-mean` can win that while it ignores real differences between the
/// groups, so an untransformed model must also be near the lowest error. Where rows are piled on one value it must
/// have the lowest, and no transform competes: it would win by squeezing the other values towards the pile.
pub fn best(all: &[Candidate], is_piled: bool) -> &Candidate {
    let is_plain = |model: &&Candidate| !model.flags.iter().flatten().any(|flag| flag == "--transform");
    let least = all[2..].iter().filter(is_plain).fold(f64::INFINITY, |least, model| least.min(model.rmse));
    // Two of the models share their means, so their errors differ by rounding.
    let most = least * (1.0 + if is_piled { 1e-9 } else { ERROR_MARGIN });
    let models = all[2..].iter().filter(|model| if is_plain(model) { model.rmse <= most } else { !is_piled });
    models.reduce(|best, other| if other.log_score > best.log_score { other } else { best }).unwrap_or(&all[2])
}

/// The flags to fit with, and the reasons in plain words.
pub fn advise(best: &Candidate, all: &[Candidate], rows: u64, is_piled: bool) -> (Vec<String>, Vec<String>) {
    let (mut flags, name) = (best.flags.clone().unwrap_or_default(), &best.name);
    let against = |other: &Candidate| match 100.0 * (best.rmse / other.rmse - 1.0) {
        change if change.abs() < 0.05 || change.is_nan() => "the same as".to_string(),
        change => format!("{:.1}% {} than", change.abs(), if change < 0.0 { "lower" } else { "higher" }),
    };
    let mut advice = vec![format!(
        "Of the models, {name} predicts held-out rows best. Its error is {} that of raw group means, and {} that of one global mean.",
        against(&all[0]),
        against(&all[1])
    )];
    if is_piled {
        advice.push("Many rows hold one exact value, which misleads the log score, so the error decided.".into());
    } else if let Some(closest) =
        all[2..].iter().min_by(|a, b| a.rmse.total_cmp(&b.rmse)).filter(|closest| closest.rmse < 0.99 * best.rmse)
    {
        advice
            .push(format!("If you need only each group's mean, not its range, {} has the lowest error.", closest.name));
    }
    if !is_piled && all[0].log_score > best.log_score {
        advice.push(
            "Groups on their own predict better still, so they may not be one population: try --prior-by.".into(),
        );
    }
    // Off by a margin that matters, and by more than three standard errors.
    let is_off = |observed: f64, claimed: f64, margin: f64| {
        (observed - claimed).abs() > margin.max(3.0 * (claimed / rows as f64).sqrt() + 2.0 / rows as f64)
    };
    if let Some((level, share)) = best.share_below.iter().find(|&&(level, share)| is_off(share, level, level)) {
        advice.push(format!(
            "{:.2}% of rows get a p-value below {level}, where {}% should: --calibrate corrects that.",
            100.0 * share,
            100.0 * level
        ));
        flags.push("--calibrate".into());
    } else if is_off(1.0 - best.coverage, 0.1, 0.03) {
        advice
            .push(format!("Its 90% intervals hold {:.0}% of rows: --calibrate corrects that.", 100.0 * best.coverage));
        flags.push("--calibrate".into());
    } else {
        advice.push("Its intervals and p-values hold about what they claim.".into());
    }
    (flags, advice)
}
