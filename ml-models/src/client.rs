//! The typed client.

use splinter_client::{Client, ErrorKind, Replace, Result};

use crate::{Description, EXTENSION, Kind, Model};

const DESCRIPTIONS: &str = "ml.descriptions";

/// A function cannot yield while its arguments are decoded, so a call gets no more than these.
const BATCH_POINTS_MAX: usize = 256;
const BATCH_VALUES_MAX: usize = 8_192;

/// A tenant's models and points.
///
/// ```no_run
/// # async fn example(data: splinter_ml::Dataset) -> Result<(), Box<dyn std::error::Error>> {
/// use splinter_ml::{Kind, Ml, Model, Settings};
///
/// let model = Model::train(&data, &Settings::new(Kind::Forest), |_| {})?;
/// let ml = Ml::new(splinter_client::Client::connect("127.0.0.1:7450").await?);
/// ml.ensure_installed().await?;
/// ml.put_model("disks", &model).await?;
/// ml.put_points((0..).zip(data.rows().iter())).await?;
/// let probabilities = ml.classify(Kind::Forest, "disks", &[0, 1]).await?;
/// assert_eq!(probabilities[1], model.probability(data.rows().row(1)));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Ml {
    client: Client,
}

impl Ml {
    /// The models of `client`'s tenant. Calls have that handle's placement and timeout.
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// Installs the extension if the tenant has none named `ml`, and tells whether it did.
    ///
    /// Only installing takes the right to install, and an installed version is never replaced.
    pub async fn ensure_installed(&self) -> Result<bool> {
        match self.describe("").await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.client.install(EXTENSION, Replace::Never).await
            }
            probe => probe.map(|_| false),
        }
    }

    /// Stores a model in one transaction, and tells whether it replaced one of that name.
    pub async fn put_model(&self, name: &str, model: &Model) -> Result<bool> {
        self.client.invoke("ml.put_model", model.to_record(name)).await
    }

    /// What is known of a model, if there is one of that name.
    pub async fn describe(&self, name: &str) -> Result<Option<Description>> {
        self.client.invoke("ml.describe", name).await
    }

    /// Every model, by name. This scans a table, which takes the right to read.
    pub async fn models(&self) -> Result<Vec<Description>> {
        let mut models = Vec::new();
        let mut scan = self.client.scan(DESCRIPTIONS);
        while let Some((name, _)) = scan.next().await? {
            models.extend(self.describe(&String::from_utf8_lossy(&name)).await?);
        }
        models.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(models)
    }

    /// Removes a model, and tells whether it was there.
    pub async fn remove_model(&self, name: &str) -> Result<bool> {
        self.client.invoke("ml.remove_model", name).await
    }

    /// Stores points under their ids, with one transaction for each batch.
    pub async fn put_points<'a>(
        &self,
        points: impl IntoIterator<Item = (u64, &'a [f64])>,
    ) -> Result<()> {
        let mut points = points.into_iter();
        while let Some(batch) = next_batch(&mut points, |(_, values)| values.len()) {
            self.client.invoke::<()>("ml.put_points", (batch,)).await?;
        }
        Ok(())
    }

    /// Removes points in one transaction.
    pub async fn remove_points(&self, ids: &[u64]) -> Result<()> {
        self.client.invoke("ml.remove_points", (ids,)).await
    }

    /// The probability that each of some stored points is positive, in one transaction.
    pub async fn classify(&self, kind: Kind, model: &str, ids: &[u64]) -> Result<Vec<f64>> {
        self.client.invoke(kind.function(), (model, ids)).await
    }

    /// The probability that each point is positive. Its values are in the order of the model's
    /// features. After each batch, `progress` gets the number of points done.
    ///
    /// All answers come from the described model: if it is replaced, the error has the code
    /// [`CODE_REPLACED`](crate::CODE_REPLACED).
    pub async fn predict<'a>(
        &self,
        model: &Description,
        points: impl IntoIterator<Item = &'a [f64]>,
        mut progress: impl FnMut(u64),
    ) -> Result<Vec<f64>> {
        let mut points = points.into_iter();
        let mut probabilities = Vec::new();
        while let Some(batch) = next_batch(&mut points, |values| values.len()) {
            let arguments = (&model.name, batch, model.fingerprint);
            probabilities.extend(self.client.invoke::<Vec<f64>>("ml.predict", arguments).await?);
            progress(probabilities.len() as u64);
        }
        Ok(probabilities)
    }
}

fn next_batch<T>(points: &mut impl Iterator<Item = T>, width: fn(&T) -> usize) -> Option<Vec<T>> {
    let first = points.next()?;
    let len = (BATCH_VALUES_MAX / width(&first).max(1)).clamp(1, BATCH_POINTS_MAX);
    Some([first].into_iter().chain(points.take(len - 1)).collect())
}
