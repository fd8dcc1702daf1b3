//! A diff's report, as a person reads it.

use headrace_testkit::diff::{DiffReport, Difference, Example, Failure, PluginName};
use indicatif::HumanCount;

use crate::run::words::records;

/// Of the differences, and of the failures. `--json` has them all.
const SHOWN_GROUPS: usize = 20;

/// Each is the code of a terminal's style.
#[derive(Clone, Copy)]
enum Style {
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

struct Page {
    has_colour: bool,
    lines: Vec<String>,
}

pub fn progress(report: &DiffReport) -> String {
    let [same, different, failed] = [report.same, report.different, report.failed].map(HumanCount);
    format!("{same} same, {different} different, {failed} failed")
}

pub fn report(report: &DiffReport, has_colour: bool) -> String {
    let mut page = Page { has_colour, lines: Vec::new() };
    page.heading(report);
    page.counts(report);
    page.groups(&report.differences, Page::difference);
    page.groups(&report.failures, Page::failure);

    let is_hidden = report.differences.iter().any(|group| group.example.is_none())
        || report.failures.iter().any(|group| group.example.is_none());
    page.lines.push(String::new());
    page.lines.extend(is_hidden.then(|| "Sensitive records are not shown.".to_owned()));
    page.lines.extend(report.notes.iter().cloned());
    page.verdict(report);
    page.lines.join("\n")
}

impl Page {
    fn paint(&self, style: Style, text: &str) -> String {
        if self.has_colour {
            format!("\x1b[{}m{text}\x1b[0m", style as u8)
        } else {
            text.to_owned()
        }
    }

    fn heading(&mut self, report: &DiffReport) {
        let name = |PluginName { name, version, digest }: &PluginName| {
            let digest = digest.trim_start_matches("sha256:");
            format!("{} ({digest:.12})", format!("{name} {version}").trim_end())
        };
        let with = match report.with.join(", ") {
            names if names.is_empty() => names,
            names => format!(", with another {names}"),
        };
        self.lines.extend([
            self.paint(Style::Bold, &report.node),
            format!("  {}    {}", self.paint(Style::Red, "- running"), name(&report.running)),
            format!(
                "  {}  {}{with}",
                self.paint(Style::Green, "+ candidate"),
                name(&report.candidate)
            ),
        ]);
    }

    fn counts(&mut self, report: &DiffReport) {
        if report.compared == 0 {
            return;
        }
        self.lines.push(String::new());
        let width = HumanCount(report.compared).to_string().len();
        for (name, count) in
            [("same", report.same), ("different", report.different), ("failed", report.failed)]
        {
            let (number, share) = (HumanCount(count).to_string(), share(count, report.compared));
            let line = format!("  {name:<9}  {number:>width$}  {share:>6}");
            self.lines.push(if count == 0 {
                self.paint(Style::Faint, line.trim_end())
            } else {
                line
            });
        }
    }

    fn groups<T>(&mut self, groups: &[T], show: fn(&mut Self, &T)) {
        for group in groups.iter().take(SHOWN_GROUPS) {
            self.lines.push(String::new());
            show(self, group);
        }
        if let more @ 1.. = groups.len().saturating_sub(SHOWN_GROUPS) {
            self.lines.extend([String::new(), format!("… and {more} more, which --json lists")]);
        }
    }

    fn difference(&mut self, group: &Difference) {
        let Difference { relationship, candidate_relationship, path, .. } = group;
        let title = match candidate_relationship {
            Some(other) => format!("{relationship} → {other}"),
            None => format!("{relationship}  {path}"),
        };
        self.lines.push(format!(
            "{}  in {}",
            self.paint(Style::Bold, &title),
            records(group.records)
        ));
        if let Some(example) = &group.example {
            self.input(example);
            for (style, sign, value) in
                [(Style::Red, '-', &example.running), (Style::Green, '+', &example.candidate)]
            {
                let line = format!("  {sign} {}", value.as_deref().unwrap_or("(absent)"));
                self.lines.push(self.paint(style, &line));
            }
        }
    }

    fn failure(&mut self, group: &Failure) {
        let title = self.paint(Style::Bold, &format!("{} → failure", group.relationship));
        self.lines.push(format!("{title}  in {}", records(group.records)));
        group.example.iter().for_each(|example| self.input(example));
        self.lines
            .push(self.paint(Style::Yellow, &format!("  ! {}: {}", group.kind, group.message)));
    }

    fn input(&mut self, example: &Example) {
        let origin = example.origin.as_deref().unwrap_or("input");
        self.lines.push(self.paint(Style::Faint, &format!("  {origin}  {}", example.input)));
    }

    fn verdict(&mut self, report: &DiffReport) {
        let mut facts = Vec::new();
        facts.extend((report.ticks > 0).then(|| {
            format!("The count includes ticks that had outputs: {}.", HumanCount(report.ticks))
        }));
        facts.extend(
            (report.skipped > 0)
                .then(|| format!("Skipped, and not compared: {}.", records(report.skipped))),
        );
        let ratio = report.cpu_ratio.filter(|_| report.compared > 0);
        facts.extend(ratio.map(|ratio| format!("The candidate took {ratio:.2} times the CPU.")));
        self.lines.extend(facts);

        let (all, changed) =
            (records(report.compared), HumanCount(report.different + report.failed));
        self.lines.push(match report.compared {
            0 => self.paint(Style::Yellow, "No record was compared."),
            _ if report.same == report.compared && report.aborted => self.paint(
                Style::Yellow,
                &format!("No difference in {all}, but the diff did not finish."),
            ),
            _ if report.same == report.compared => {
                self.paint(Style::Green, &format!("No difference in {all}."))
            }
            _ => self.paint(Style::Red, &format!("{changed} of {all} would change.")),
        });
    }
}

/// A share that is neither all nor none is never rounded to those.
fn share(count: u64, all: u64) -> String {
    match 100.0 * count as f64 / all as f64 {
        _ if count == 0 => String::new(),
        _ if count == all => "100%".to_owned(),
        ..0.1 => "<0.1%".to_owned(),
        99.9.. => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}
