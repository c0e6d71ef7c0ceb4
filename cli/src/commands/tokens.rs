//! `kernq token`.

use std::time::Duration;

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{NewToken, Role, Token};
use reqwest::Method;

use super::pages::List;
use crate::show::{self, Format, text};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token and print it; it can't be shown again
    Create {
        /// Whose it is
        #[arg(long)]
        user: String,
        /// admin, user, viewer or agent
        #[arg(long, default_value = "user")]
        role: Role,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, visible_alias = "expires", value_name = "DURATION")]
        #[arg(value_parser = humantime::parse_duration)]
        expires_in: Option<Duration>,
    },
    /// List the tokens, without their secrets
    List,
    /// End a token at once
    Revoke { id: u64 },
}

pub fn run(client: &Client, command: TokenCommand, format: Format) -> Result<()> {
    match command {
        TokenCommand::Create { user, role, expires_in } => {
            let new = NewToken { user, role, expires_in };
            let token: Token = client.json(Method::POST, "/v1/tokens", |r| r.json(&new))?;
            format.report(&token, |token| token.token.clone().unwrap_or_default())
        }
        TokenCommand::List => {
            format.report(&List::whole("/v1/tokens").collect(client)?, |page| table(&page.items))
        }
        TokenCommand::Revoke { id } => {
            client.send(Method::DELETE, &format!("/v1/tokens/{id}"), |request| request)?;
            show::note(&format!("revoked token {id}"));
            Ok(())
        }
    }
}

fn table(tokens: &[Token]) -> String {
    let row = |token: &Token| {
        vec![
            token.id.to_string(),
            token.user.clone(),
            token.role.to_string(),
            text::time(token.created_at),
            text::or_dash(token.expires_at.map(text::time)),
        ]
    };
    show::table(&["ID", "USER", "ROLE", "CREATED", "EXPIRES"], tokens.iter().map(row))
}
