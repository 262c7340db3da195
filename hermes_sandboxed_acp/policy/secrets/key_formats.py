"""The keys and tokens that can be recognised by their issuer's prefix. This module is only data.

To add an issuer, add a row here and a made-up key to `tests/redaction`. A pattern must use
possessive quantifiers (`{20,}+`), so that hostile text cannot make it backtrack. Lengths are lower
bounds, because issuers lengthen their keys without notice. docs/audit.md says which rows were
checked against their issuer's own documents or code.
"""

from typing import NamedTuple


class KeyFormat(NamedTuple):
    """One issuer's keys: any of the prefixes, followed by the body."""

    kind: str
    # The prefixes are separated by blanks, and their case matters.
    prefixes: str
    # This is a PCRE2 pattern for what follows the prefix.
    body: str
    # Whether a name such as `sk-circle-fade-dot-container` would fit too. If so, a match counts
    # only when it looks generated.
    fits_names: bool = False


KEY_FORMATS = (
    # Model vendors and coding agents. OpenAI, Anthropic, OpenRouter and others all use `sk-`.
    KeyFormat("api_key", "sk- csk-", r"[\w-]{20,}+", fits_names=True),
    KeyFormat("junie_key", "perm- perm:", r"[\w.=+/-]{20,}+", fits_names=True),
    KeyFormat("cursor_key", "key_", r"[0-9a-f]{64}"),
    KeyFormat("cursor_key", "crsr_", r"[A-Za-z0-9]{32,}+"),
    KeyFormat("huggingface_token", "hf_", r"[A-Za-z0-9]{34,}+"),
    KeyFormat("xai_key", "xai-", r"[A-Za-z0-9]{40,}+"),
    KeyFormat("groq_key", "gsk_", r"[A-Za-z0-9]{40,}+"),
    KeyFormat("perplexity_key", "pplx-", r"[A-Za-z0-9]{40,}+"),
    KeyFormat("replicate_token", "r8_", r"[A-Za-z0-9]{37,}+"),
    KeyFormat("nvidia_key", "nvapi-", r"[\w-]{60,}+"),
    KeyFormat("langsmith_key", "lsv2_", r"(?:pt|sk)_\w{32,}+"),
    KeyFormat("pinecone_key", "pcsk_", r"\w{50,}+"),
    KeyFormat("tavily_key", "tvly-", r"[\w-]{32,}+"),
    # Code hosts, CI and package registries.
    KeyFormat("github_token", "github_pat_", r"\w{22,}+"),
    KeyFormat("gitlab_token", "glpat-", r"[\w.-]{20,}+"),
    KeyFormat(
        "gitlab_token",
        "gloas- gldt- glrt- glrtr- glcbt- glptt- glft- glimt- glagent- glwt- glsoat- glffct-",
        r"[\w.-]{20,}+",
    ),
    KeyFormat("atlassian_token", "ATATT3 ATCTT3", r"[\w=-]{100,}+"),
    KeyFormat(
        "buildkite_token",
        "bkua_ bkaa_ bkaj_ bkar_ bkct_ bkpt_ bkpat_ bkps_",
        r"[\w.-]{40,}+",
        fits_names=True,
    ),
    KeyFormat("circleci_token", "CCIPAT_ CCIPRJ_", r"\w{40,}+"),
    KeyFormat("sonar_token", "squ_ sqp_ sqa_", r"[0-9a-f]{40}"),
    KeyFormat("sourcegraph_token", "sgp_", r"\w{40,}+", fits_names=True),
    KeyFormat("npm_token", "npm_", r"[A-Za-z0-9]{36,}+"),
    KeyFormat("pypi_token", "pypi-", r"AgE[\w-]{40,}+"),
    KeyFormat("rubygems_key", "rubygems_", r"[0-9a-f]{48}"),
    KeyFormat("docker_token", "dckr_pat_ dckr_oat_", r"[\w-]{27,}+"),
    # Clouds, hosting and databases.
    KeyFormat("aws_key", "AKIA ASIA", r"[A-Z0-9]{16}\b"),
    KeyFormat("aws_key", "bedrock-api-key-", r"[A-Za-z0-9+/]{40,}+={0,2}+"),
    KeyFormat("google_key", "AIza", r"[\w-]{30,}+"),
    KeyFormat("google_token", "ya29.", r"[\w.-]{20,}+"),
    KeyFormat("google_client_secret", "GOCSPX-", r"[\w-]{28,}+"),
    KeyFormat("digitalocean_token", "dop_v1_ doo_v1_ dor_v1_", r"[0-9a-f]{64}"),
    KeyFormat("heroku_token", "HRKU-", r"[\w-]{36,}+"),
    KeyFormat("fly_token", "fo1_ fm2_ fm1r_ fm1a_", r"[\w+/=-]{40,}+", fits_names=True),
    KeyFormat("netlify_token", "nfp_ nfc_ nfo_ nfu_ nfb_", r"[A-Za-z0-9]{36,}+"),
    KeyFormat("pulumi_token", "pul-", r"[0-9a-f]{40}"),
    KeyFormat("tailscale_key", "tskey-", r"[\w-]{24,}+", fits_names=True),
    KeyFormat("databricks_token", "dapi", r"[0-9a-f]{32}(?:-[0-9])?+"),
    KeyFormat("supabase_key", "sbp_ sb_secret_", r"[\w-]{30,}+", fits_names=True),
    KeyFormat("planetscale_token", "pscale_", r"(?:tkn|pw|oauth)_[\w.=-]{32,}+"),
    KeyFormat("mongodb_secret", "mdb_sa_sk_", r"[\w-]{36,}+"),
    KeyFormat("neon_key", "napi_", r"[a-z0-9]{60,}+"),
    # Stores of secrets.
    KeyFormat("vault_token", "hv", r"[sbr]\.[\w-]{24,}+", fits_names=True),
    KeyFormat(
        "doppler_token",
        "dp.",
        r"(?:ct|pt|st|said|sa|scim|audit)\.(?:[a-z0-9_-]{2,35}+\.)?+[A-Za-z0-9]{40,}+",
    ),
    KeyFormat("onepassword_token", "ops_", r"eyJ[\w+/=-]{100,}+"),
    KeyFormat("age_key", "AGE-SECRET-KEY-", r"(?:PQ-)?+1[0-9A-Z]{58,}+"),
    # Payments and shops.
    KeyFormat("stripe_key", "sk_ rk_", r"(?:live|test)_[A-Za-z0-9]{16,}+"),
    KeyFormat("webhook_secret", "whsec_", r"[A-Za-z0-9+/]{24,}+={0,2}+"),
    KeyFormat("square_token", "sq0atp- sq0csp-", r"[\w-]{22,}+"),
    KeyFormat("shopify_token", "shpat_ shpca_ shppa_ shpss_", r"[0-9a-fA-F]{32,}+"),
    # Messaging, monitoring and team tools.
    KeyFormat("slack_token", "xox", r"[abceprs]-[A-Za-z0-9-]{10,}+"),
    KeyFormat("slack_token", "xapp- xwfp-", r"[0-9][A-Za-z0-9-]{20,}+"),
    KeyFormat("sendgrid_key", "SG.", r"[\w-]{20,}+(*SKIP)\.[\w-]{39,}+"),
    KeyFormat("brevo_key", "xkeysib-", r"[\w-]{64,}+"),
    KeyFormat("grafana_token", "glsa_ glc_", r"[\w+/=]{32,}+", fits_names=True),
    KeyFormat("sentry_token", "sntrys_ sntryu_ sntrya_ sntryi_ sntrym_", r"[\w+/=]{60,}+"),
    KeyFormat("new_relic_key", "NRAK-", r"[A-Za-z0-9]{27,}+"),
    KeyFormat("dynatrace_token", "dt0", r"[cs][0-9]{2}\.[A-Z0-9]{24}\.[A-Z0-9]{64}"),
    KeyFormat("postman_key", "PMAK-", r"[A-Za-z0-9-]{59,}+"),
    KeyFormat("linear_key", "lin_api_", r"[A-Za-z0-9]{40,}+"),
    KeyFormat("notion_token", "ntn_", r"[A-Za-z0-9]{40,}+"),
    KeyFormat("figma_token", "figd_", r"[\w-]{38,}+"),
)
