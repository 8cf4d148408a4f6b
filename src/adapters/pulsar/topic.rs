//! Topic names, and finding a topic without creating it.

use std::sync::Arc;

use pulsar::error::ConnectionError;
use pulsar::proto::ServerError;
use pulsar::proto::command_get_topics_of_namespace::Mode;

use super::patience::lookup;
use super::{Cause, Client};

const SCHEME: &str = "persistent://";
const PARTITION: &str = "-partition-";

/// A topic that exists.
#[derive(Clone, Debug)]
pub(super) struct Topic {
    given_name: Arc<str>,
    full_name: String,
    /// Zero if it is not partitioned.
    partitions: u32,
}

impl Topic {
    /// Also connects to the brokers that serve it.
    pub async fn find(client: &Client, name: &str) -> Result<Self, Cause> {
        let (namespace, full_name) = parse(name)?;
        // By default the broker creates any topic that a client names, and the client cannot ask it not
        // to. A misspelt topic would then swallow messages.
        if let Some(listed) = list(client, namespace).await?
            && !listed.contains(&full_name)
            && !listed.contains(&format!("{full_name}{PARTITION}0"))
        {
            return Err("the topic does not exist".into());
        }
        let (client, wanted) = (client.clone(), full_name.clone());
        let served = lookup(async move { client.lookup_partitioned_topic(wanted).await }).await?;
        let partitions = served.iter().filter(|(name, _)| *name != full_name).count().try_into()?;
        Ok(Self { given_name: name.into(), full_name, partitions })
    }

    /// The name that the application uses.
    pub fn given_name(&self) -> &Arc<str> {
        &self.given_name
    }

    pub fn full_name(&self) -> &str {
        &self.full_name
    }

    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    /// The full names of its partitions, or its own if it has none.
    pub fn partition_names(&self) -> Vec<String> {
        match self.partitions {
            0 => vec![self.full_name.clone()],
            count => (0..count).map(|index| self.partition_name(index)).collect(),
        }
    }

    /// The full names of the partitions to consume: all, or a share of the given total.
    pub fn select(&self, share: Option<(Vec<u32>, u32)>) -> Result<Vec<String>, Cause> {
        if self.parent().is_some() {
            return Err("it is one partition; name the whole topic, and choose from it with `partitions`".into());
        }
        let Some((mut chosen, total)) = share else { return Ok(self.partition_names()) };
        if total != self.partitions {
            return Err(format!(
                "it has {} partitions, not {total}, so repeats may reach a store that has not seen their keys",
                self.partitions
            )
            .into());
        }
        chosen.sort_unstable();
        chosen.dedup();
        match chosen.last() {
            None => Err("no partition was chosen".into()),
            Some(last) if *last >= total => Err(format!("it has no partition {last}; they count from 0").into()),
            Some(_) => Ok(chosen.into_iter().map(|index| self.partition_name(index)).collect()),
        }
    }

    /// Whether this is `other`, or one of its partitions.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.parent().unwrap_or(&self.full_name) == other.full_name
    }

    fn partition_name(&self, index: u32) -> String {
        format!("{}{PARTITION}{index}", self.full_name)
    }

    /// If this names a partition, the topic that it belongs to.
    fn parent(&self) -> Option<&str> {
        let (parent, index) = self.full_name.rsplit_once(PARTITION)?;
        index.parse::<u32>().is_ok().then_some(parent)
    }
}

/// The namespace and the full name of a topic.
fn parse(name: &str) -> Result<(String, String), Cause> {
    if name.starts_with("non-persistent://") {
        return Err("it is not persistent, so it would lose messages".into());
    }
    let path = name.strip_prefix(SCHEME);
    let (tenant, namespace, topic) = match path.unwrap_or(name).split('/').collect::<Vec<_>>()[..] {
        [topic] if path.is_none() => ("public", "default", topic),
        [tenant, namespace, topic] => (tenant, namespace, topic),
        _ => ("", "", ""),
    };
    if [tenant, namespace, topic].contains(&"") {
        return Err("a topic's name is `topic`, `tenant/namespace/topic`, or that after `persistent://`".into());
    }
    Ok((format!("{tenant}/{namespace}"), format!("{SCHEME}{tenant}/{namespace}/{topic}")))
}

/// The namespace's topics and partitions. `None` if the client's role may not list them, as when its
/// permissions are on single topics.
async fn list(client: &Client, namespace: String) -> Result<Option<Vec<String>>, Cause> {
    let client = client.clone();
    lookup(async move {
        match client.get_topics_of_namespace(namespace, Mode::Persistent).await {
            Err(pulsar::Error::Connection(ConnectionError::PulsarError(Some(ServerError::AuthorizationError), _))) => {
                Ok(None)
            }
            listed => listed.map(Some),
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn each_form_of_a_name_is_completed() {
        for (name, namespace) in [("t", "public/default"), ("a/b/t", "a/b"), ("persistent://a/b/t", "a/b")] {
            assert_eq!(parse(name).unwrap(), (namespace.into(), format!("persistent://{namespace}/t")));
        }
    }

    #[test]
    fn other_names_are_refused() {
        for name in ["", "b/t", "a//t", "a/b/", "a/b/c/t", "persistent://t", "non-persistent://a/b/t", "http://t"] {
            assert!(parse(name).is_err(), "{name}");
        }
    }
}
