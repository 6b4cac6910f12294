//! Tells the user which properties had no effect, and why.

use super::properties::Properties;

/// Adds a note for each reason, which names every property that is left for that reason.
pub(super) fn note(properties: &mut Properties, is_economy: bool) {
    let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
    for (name, property) in properties.take_unused() {
        let reason = reason(&name, is_economy);
        match groups.iter_mut().find(|(other, _)| *other == reason) {
            Some((_, group)) => group.push(property.to_string()),
            None => groups.push((reason, vec![property.to_string()])),
        }
    }
    for (reason, group) in groups {
        properties.notes.push(format!("ignored {}: {reason}", group.join(", ")));
    }
}

fn reason(name: &str, is_economy: bool) -> &'static str {
    match name.split('.').next().unwrap_or_default() {
        "operationcount" | "maxexecutiontime" => "a run lasts --seconds",
        "threadcount" => "use --clients and --in-flight",
        "target" => "use --rate",
        "insertstart" | "insertcount" => "every process works on all the records",
        "dataintegrity" => "every answer is checked in any case",
        "validatebyquery" => "the check reads every account",
        "maxscanlength" | "minscanlength" | "scanlengthdistribution" => "scanproportion is 0",
        "fieldnameprefix" | "readallfieldsbyname" => "fields have numbers and no names",
        "coreworkloadinsertionretrylimit" | "coreworkloadinsertionretryinterval" => {
            "the client makes its own retries"
        }
        "db" | "exporter" | "exportfile" | "hdrhistogram" | "histogram" | "measurement"
        | "measurementtype" | "status" | "timeseries" => "it is a setting of YCSB's own client",
        "fieldcount"
        | "fieldlength"
        | "fieldlengthdistribution"
        | "minfieldlength"
        | "readallfields"
        | "writeallfields"
        | "insertorder"
        | "zeropadding"
            if is_economy =>
        {
            "an account is one balance, under an unhashed key"
        }
        "totalcash" => "it belongs to the closed economy",
        "exponential"
        | "fieldlengthhistogram"
        | "hotspotdatafraction"
        | "hotspotopnfraction"
        | "minfieldlength"
        | "zipfianrequestdistributiontheta" => "it belongs to a distribution that is not chosen",
        _ => "there is no such property",
    }
}
