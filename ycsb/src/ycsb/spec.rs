//! What a workload's properties mean, with YCSB's defaults.

use super::chooser::Distribution;
use super::keys::KeyNames;
use super::properties::{Properties, SpecError};
use super::record::{Lengths, STAMP_LEN, Shape};
use super::scans::ScanLengths;
use super::unused;
use super::zipfian::THETA;

type Result<T> = std::result::Result<T, SpecError>;

const RECORDS_MAX: u64 = 1_000_000_000;
const FIELDS_MAX: u64 = 10_000;
/// A server's default limit for a value is 16 MiB, and a call's arguments must hold the key too.
const RECORD_BYTES_MAX: u64 = 15 << 20;
/// What a row of a scan counts for beside its record and its key's padding, at most.
const ROW_OVERHEAD_BYTES: usize = 160;
const KEY_DIGITS_MAX: u64 = 4000;
const TABLE_NAME_BYTES_MAX: usize = 255;
/// Proportions are weights, so percentages and counts serve as well.
const PROPORTION_MAX: f64 = 1e9;

/// How a workload reaches its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Each operation is one call of the `ycsb` extension.
    Functions,
    /// With gets, puts and range reads alone.
    Plain,
}

/// What the core workloads and the closed economy have in common.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub(super) struct Spec {
    pub(super) table: String,
    #[serde(rename = "keys")]
    pub(super) records: u64,
    pub(super) proportions: Proportions,
    pub(super) distribution: Distribution,
}

/// The share of each operation. They add up to 1.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct Proportions {
    pub(super) read: f64,
    pub(super) update: f64,
    pub(super) insert: f64,
    pub(super) read_modify_write: f64,
    pub(super) scan: f64,
}

/// The settings of the core workloads alone.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(super) struct CoreSpec {
    pub(super) access: Access,
    pub(super) key_names: KeyNames,
    pub(super) fields: Shape,
    pub(super) read_all_fields: bool,
    pub(super) write_all_fields: bool,
    /// `None` if there are no scans.
    pub(super) scan_lengths: Option<ScanLengths>,
}

/// YCSB's `workload` property, with the settings that go with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Core(CoreSpec),
    ClosedEconomy { total_cash: u64 },
}

/// Uses up the properties. Whatever is not followed to the letter gets a note.
pub(super) fn interpret(properties: &mut Properties, access: Access) -> Result<(Spec, Class)> {
    let is_economy = is_economy(properties, access)?;
    let proportions = proportions(properties, is_economy)?;
    let records = properties.count("recordcount", 1 + u64::from(is_economy)..=RECORDS_MAX)?;
    let missing = "no line sets recordcount; add one, or give --keys";
    let records = records.ok_or_else(|| SpecError::Invalid(missing.into()))?;
    let expected = format!("a name of 1 to {TABLE_NAME_BYTES_MAX} bytes");
    let table = properties.parse("table", &expected, |name| {
        (1..=TABLE_NAME_BYTES_MAX).contains(&name.len()).then(|| name.to_owned())
    })?;
    let table = table.unwrap_or_else(|| "usertable".into());
    let distribution = distribution(properties, proportions.insert)?;
    let class = if is_economy {
        let total_cash = properties.count("totalcash", 0..=i64::MAX as u64)?;
        Class::ClosedEconomy { total_cash: total_cash.unwrap_or(1_000_000) }
    } else {
        Class::Core(core(properties, access, proportions)?)
    };
    unused::note(properties, is_economy);
    Ok((Spec { table, records, proportions, distribution }, class))
}

/// The package is passed over, since YCSB and its forks have had several.
fn is_economy(properties: &mut Properties, access: Access) -> Result<bool> {
    let Some(class) = properties.take("workload") else { return Ok(false) };
    let name = class.value.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    match (&*name, access) {
        ("coreworkload", _) => Ok(false),
        ("closedeconomyworkload", Access::Functions) => Ok(true),
        ("closedeconomyworkload", Access::Plain) => Err(class.refuse(
            "a transfer is a transaction, and concurrent gets and puts would make and lose money; \
             leave --plain out",
        )),
        _ => Err(class.refuse("only CoreWorkload and ClosedEconomyWorkload can run")),
    }
}

fn proportions(properties: &mut Properties, is_economy: bool) -> Result<Proportions> {
    let no_scans = is_economy.then_some("the closed economy has no scans; set it to 0");
    let no_writes = "it would change the total of the closed economy; set it to 0";
    let no_writes = is_economy.then_some(no_writes);
    let mut weight = |name, default, refusal: Option<&str>| {
        let property = properties.peek(name);
        let weight = properties.real(name, 0.0..=PROPORTION_MAX)?;
        match property.zip(refusal) {
            Some((property, reason)) if weight > Some(0.0) => Err(property.refuse(reason)),
            _ => Ok(weight.unwrap_or(if refusal.is_some() { 0.0 } else { default })),
        }
    };
    let weights = [
        weight("readproportion", 0.95, None)?,
        weight("updateproportion", 0.05, no_writes)?,
        weight("insertproportion", 0.0, no_writes)?,
        weight("readmodifywriteproportion", 0.0, None)?,
        weight("scanproportion", 0.0, no_scans)?,
    ];
    let total: f64 = weights.iter().sum();
    if total == 0.0 {
        return Err(SpecError::Invalid("every operation's proportion is 0".into()));
    }
    let shares = weights.map(|weight| weight / total);
    if (total - 1.0).abs() > 1e-9 {
        let names = ["read", "update", "insert", "read-modify-write", "scan"].into_iter();
        let used = names.zip(shares).filter(|(_, share)| *share > 0.0);
        let used: Vec<_> = used.map(|(name, it)| format!("{:.1}% {name}", 100.0 * it)).collect();
        properties.notes.push(format!(
            "the proportions and their defaults do not add up to 1; as weights they give {}",
            used.join(", ")
        ));
    }
    let [read, update, insert, read_modify_write, scan] = shares;
    Ok(Proportions { read, update, insert, read_modify_write, scan })
}

fn distribution(properties: &mut Properties, insert_share: f64) -> Result<Distribution> {
    type Reader = fn(&mut Properties, f64) -> Result<Distribution>;
    let readers: [(&str, Reader); 6] = [
        ("uniform", |_, _| Ok(Distribution::Uniform)),
        ("zipfian", |it, share| {
            Ok(Distribution::Zipfian { theta: theta(it)?, room: room(it, share)? })
        }),
        ("latest", |it, _| Ok(Distribution::Latest { theta: theta(it)? })),
        ("hotspot", |it, _| {
            let data_fraction = it.real("hotspotdatafraction", 0.0..=1.0)?.unwrap_or(0.2);
            let operation_fraction = it.real("hotspotopnfraction", 0.0..=1.0)?.unwrap_or(0.8);
            Ok(Distribution::Hotspot { data_fraction, operation_fraction })
        }),
        ("sequential", |_, _| Ok(Distribution::Sequential)),
        ("exponential", |it, _| {
            let percentile = it.real("exponential.percentile", 0.001..=99.9999)?.unwrap_or(95.0);
            let fraction = it.real("exponential.frac", 0.0..=1.0)?.unwrap_or(0.857_142_857_1);
            Ok(Distribution::Exponential { percentile, fraction })
        }),
    ];
    properties.choice("requestdistribution", &readers)?(properties, insert_share)
}

/// Gray's generator divides by 1 - theta.
fn theta(properties: &mut Properties) -> Result<f64> {
    Ok(properties.real("zipfianrequestdistributiontheta", 0.0..=0.9999)?.unwrap_or(THETA))
}

/// YCSB's Zipfian distribution leaves room for twice the inserts that it expects.
fn room(properties: &mut Properties, insert_share: f64) -> Result<u64> {
    let property = properties.peek("operationcount");
    let Some(property) = property.filter(|_| insert_share > 0.0) else { return Ok(0) };
    let operations = properties.count("operationcount", 0..=1 << 53)?.unwrap_or_default();
    let room = (operations as f64 * insert_share * 2.0) as u64;
    properties.notes.push(format!(
        "{property} only lets the first {} inserted records be chosen; a run lasts --seconds",
        room + 1
    ));
    Ok(room)
}

fn core(properties: &mut Properties, access: Access, proportions: Proportions) -> Result<CoreSpec> {
    let key_names = KeyNames {
        is_hashed: properties.choice("insertorder", &[("hashed", true), ("ordered", false)])?,
        digits_min: properties.count("zeropadding", 0..=KEY_DIGITS_MAX)?.unwrap_or(1) as usize,
    };
    let mut spec = CoreSpec {
        access,
        key_names,
        fields: shape(properties)?,
        read_all_fields: properties.flag("readallfields", true)?,
        write_all_fields: properties.flag("writeallfields", false)?,
        scan_lengths: None,
    };
    if proportions.scan > 0.0 {
        let row_len = spec.fields.record_len_max() + key_names.digits_min + ROW_OVERHEAD_BYTES;
        spec.scan_lengths = Some(scan_lengths(properties, row_len as u64)?);
    }
    if access == Access::Plain {
        let Proportions { read, update, read_modify_write, scan, .. } = proportions;
        let differences = [
            (!spec.read_all_fields, read + read_modify_write, "a read gets all fields, not one"),
            (!spec.read_all_fields, scan, "a scan gets all fields, not one"),
            (
                !spec.write_all_fields,
                update + read_modify_write,
                "a write puts all fields, not one",
            ),
            (true, read_modify_write, "a read-modify-write is a get and a put, and is not atomic"),
        ];
        let met = differences.iter().filter(|(differs, share, _)| *differs && *share > 0.0);
        properties.notes.extend(met.map(|(.., what)| format!("with plain operations, {what}")));
        (spec.read_all_fields, spec.write_all_fields) = (true, true);
    }
    Ok(spec)
}

fn scan_lengths(properties: &mut Properties, row_len: u64) -> Result<ScanLengths> {
    let len_max = properties.count("maxscanlength", 1..=RECORDS_MAX)?.unwrap_or(1000);
    let len_min = properties.count("minscanlength", 1..=len_max)?.unwrap_or(1);
    let fitting = (RECORD_BYTES_MAX / row_len).max(1);
    if len_max > fitting {
        return Err(SpecError::Invalid(format!(
            "a scan of {len_max} records would not fit in one answer; set maxscanlength to at most \
             {fitting}, or make the records smaller"
        )));
    }
    let choices = [("uniform", false), ("zipfian", true)];
    let is_zipfian = properties.choice("scanlengthdistribution", &choices)?;
    Ok(ScanLengths { is_zipfian, len_min: len_min as usize, len_max: len_max as usize })
}

fn shape(properties: &mut Properties) -> Result<Shape> {
    let count = properties.count("fieldcount", 1..=FIELDS_MAX)?.unwrap_or(10);
    let len_range = 0..=RECORD_BYTES_MAX / count;
    let len_max = properties.count("fieldlength", len_range)?.unwrap_or(100);
    let choices = [
        ("constant", Lengths::Constant),
        ("uniform", Lengths::Uniform),
        ("zipfian", Lengths::Zipfian),
    ];
    let lengths = properties.choice("fieldlengthdistribution", &choices)?;
    let len_min = match lengths {
        Lengths::Constant => len_max,
        _ => properties.count("minfieldlength", 0..=len_max)?.unwrap_or(len_max.min(1)),
    };
    if len_min < STAMP_LEN as u64 {
        let note = format!("a field takes at least {STAMP_LEN} bytes, which say who wrote it");
        properties.notes.push(note);
    }
    Ok(Shape { count: count as u32, lengths, len_min: len_min as usize, len_max: len_max as usize })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ECONOMY: &str = "workload=com.yahoo.ycsb.workloads.ClosedEconomyWorkload";

    /// The given lines follow one that sets `recordcount`.
    fn read(lines: &str, access: Access) -> Result<(Spec, Class, Vec<String>)> {
        let mut properties = Properties::read(format!("recordcount=50\n{lines}").as_bytes())?;
        let (spec, class) = interpret(&mut properties, access)?;
        Ok((spec, class, properties.notes))
    }

    fn notes(lines: &str, access: Access) -> Vec<String> {
        read(lines, access).unwrap().2
    }

    #[test]
    fn the_defaults_are_ycsbs() {
        let (spec, class, notes) = read("", Access::Functions).unwrap();
        let proportions = Proportions {
            read: 0.95,
            update: 0.05,
            insert: 0.0,
            read_modify_write: 0.0,
            scan: 0.0,
        };
        let (table, distribution) = ("usertable".into(), Distribution::Uniform);
        assert_eq!(spec, Spec { table, records: 50, proportions, distribution });
        let core = CoreSpec {
            access: Access::Functions,
            key_names: KeyNames { is_hashed: true, digits_min: 1 },
            fields: Shape { count: 10, lengths: Lengths::Constant, len_min: 100, len_max: 100 },
            read_all_fields: true,
            write_all_fields: false,
            scan_lengths: None,
        };
        assert_eq!((class, notes), (Class::Core(core), vec![]));
    }

    #[test]
    fn a_refusal_names_the_line_the_value_and_the_reason() {
        for (line, reason) in [
            ("readproportion=0,5", "a number from 0.0"),
            ("readproportion=NaN", "a number from 0.0"),
            ("updateproportion=-1", "a number from 0.0"),
            ("recordcount=1,000", "a whole number from 1"),
            ("recordcount=0", "a whole number from 1"),
            ("fieldcount=3 # three", "a comment needs a line of its own"),
            ("workload=\"site.ycsb.workloads.CoreWorkload\"", "leave the quotes out"),
            ("fieldlength=2000000", "a whole number from 0 to 1572864"),
            ("requestdistribution=zipf", "one of uniform, zipfian, latest,"),
            ("fieldlengthdistribution=histogram", "one of constant, uniform, zipfian"),
            ("readallfields=yes", "true or false"),
            ("table=", "a name of 1 to 255 bytes"),
            ("workload=site.ycsb.workloads.RestWorkload", "only CoreWorkload and"),
        ] {
            let refusal = read(line, Access::Functions).unwrap_err().to_string();
            let is_placed = refusal.starts_with(&format!("{line} (line 2): "));
            assert!(is_placed && refusal.contains(reason), "{refusal}");
        }
        assert!(read("readproportion=0\nupdateproportion=0", Access::Functions).is_err());
    }

    #[test]
    fn scans_have_ycsbs_default_lengths_and_must_fit_in_an_answer() {
        let lengths = |lines| match read(&format!("scanproportion=1\n{lines}"), Access::Plain) {
            Ok((_, Class::Core(core), _)) => Ok(core.scan_lengths.unwrap()),
            other => Err(other.unwrap_err().to_string()),
        };
        assert_eq!(lengths(""), Ok(ScanLengths { is_zipfian: false, len_min: 1, len_max: 1000 }));
        let chosen = lengths("minscanlength=3\nmaxscanlength=9\nscanlengthdistribution=zipfian");
        assert_eq!(chosen, Ok(ScanLengths { is_zipfian: true, len_min: 3, len_max: 9 }));
        for (lines, reason) in [
            ("maxscanlength=0", "a whole number from 1"),
            ("maxscanlength=5\nminscanlength=6", "a whole number from 1 to 5"),
            ("scanlengthdistribution=latest", "one of uniform, zipfian"),
            ("fieldlength=100000", "set maxscanlength to at most 15,"),
        ] {
            assert!(lengths(lines).unwrap_err().contains(reason), "{lines}");
        }
    }

    #[test]
    fn the_closed_economy_refuses_what_would_change_its_total() {
        let refusal =
            |line, access| read(&format!("{ECONOMY}\n{line}"), access).unwrap_err().to_string();
        assert!(refusal("updateProportion=0.1", Access::Functions).contains("change the total"));
        assert!(refusal("insertproportion=1", Access::Functions).contains("change the total"));
        assert!(refusal("scanproportion=1", Access::Functions).contains("has no scans"));
        assert!(refusal("recordcount=1", Access::Functions).contains("a whole number from 2"));
        assert!(refusal("", Access::Plain).contains("leave --plain out"));
        let (spec, class, _) =
            read(&format!("{ECONOMY}\ntotal_cash=7"), Access::Functions).unwrap();
        assert_eq!((spec.proportions.update, class), (0.0, Class::ClosedEconomy { total_cash: 7 }));
    }

    #[test]
    fn every_property_without_an_effect_is_named() {
        let lines = "threadcount=4\nreadporportion=1\nhotspotopnfraction=0.5\nminfieldlength=2";
        assert_eq!(
            notes(lines, Access::Functions),
            [
                "ignored threadcount=4 (line 2): use --clients and --in-flight",
                "ignored readporportion=1 (line 3): there is no such property",
                "ignored hotspotopnfraction=0.5 (line 4), minfieldlength=2 (line 5): it belongs \
                 to a distribution that is not chosen",
            ]
        );
    }

    #[test]
    fn a_default_that_changes_the_mix_is_noted() {
        let notes = notes("readproportion=1", Access::Functions);
        assert!(notes[0].ends_with("95.2% read, 4.8% update"), "{notes:?}");
    }

    #[test]
    fn operationcount_makes_room_for_inserts_in_the_zipfian_distribution() {
        let lines = "requestdistribution=zipfian\noperationcount=1000\nupdateproportion=0";
        let of =
            |more| read(&format!("{lines}\n{more}"), Access::Functions).unwrap().0.distribution;
        assert_eq!(of(""), Distribution::Zipfian { theta: THETA, room: 0 });
        assert_eq!(of("insertproportion=0.05"), Distribution::Zipfian { theta: THETA, room: 100 });
    }

    #[test]
    fn plain_access_notes_only_the_differences_that_arise() {
        assert!(notes("writeallfields=true", Access::Plain).is_empty());
        assert!(notes("readproportion=1\nupdateproportion=0", Access::Plain).is_empty());
        let lines = "readallfields=false\nreadproportion=0\nreadmodifywriteproportion=0.95";
        assert_eq!(notes(lines, Access::Plain).len(), 3);
    }
}
