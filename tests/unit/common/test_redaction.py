import base64
import random
import string
import uuid

import pytest

from fadebreaker.common import redaction as names
from fadebreaker.common.redaction import format_display_name

HEX_KEY = "9f86d081884c7d659a2feaa0c55ad015"
KEYS = [
    HEX_KEY,
    HEX_KEY.upper(),
    HEX_KEY[:16],
    "0x" + HEX_KEY * 2,
    "123e4567-e89b-12d3-a456-426614174000",
    "dGhpcyBpcyBhIHNlY3JldA==",
    "Zk3-Qp_9xLm-2Vb7_TqW",
    "k7x2m9q4w8z1",
    "xKqPzRtWvBnMjHgF",
    "qzjxkvbwpmfghtrdlcns",
    "AB12-CD34-EF56-GH78",
    "48151623420815162342",
    "supersecretkey1234567890",
]
TEMPLATES = [
    "https://rfq.example/v2/{}/quote",
    "https://rfq.example/quote/live_{}",
    "https://{}.rfq.example/quote",
    "rfq.example/{}.json",
    "https://rfq.example/quote;{}",
]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("key", KEYS)
def test_display_name_replaces_key_with_digest(template, key):
    name = format_display_name(template.format(key))

    assert not any(key[index : index + 6] in name for index in range(len(key) - 5))
    assert "rfq.example" in name
    assert name != format_display_name(template.format("7" + key))
    assert format_display_name(name) == name


@pytest.mark.parametrize(
    "template",
    [
        "https://rfq.example/quote;key={}",
        "https://rfq.example/quote&key={}&chain=1",
        "https://rfq.example/quote;k={}/more",
        "https://rfq.example/api_key={}",
        "https://rfq.example/apikey/{}/quote",
        "rfq.example?{}",
        "rfq.example#{}",
        "localhost?{}",
    ],
)
def test_display_name_replaces_short_secret_in_parameter(template):
    name = format_display_name(template.format("hunter2"))

    assert "hunter" not in name
    assert name != format_display_name(template.format("hunter3"))
    assert format_display_name(name) == name


@pytest.mark.parametrize(
    "filler",
    [
        "0x7712c34205737192402172409a8f7ccef8aa2aec",
        "Smith & Sons; desk#2",
        "https://rfq.example/v2/quote;v=2",
        "https://rfq.example/internationalization/cryptocurrencyexchange",
        "https://rfq.example/uniswapx-dutch-v3-quote-webhook/42161",
        "https://rfq.example/getQuoteForUniswapXV2/UniswapX/DutchV3/RFQv2",
        "https://rfq.example/uniswapxv2quotes/erc20permit2quote/2026-08-03",
        "https://marketmakingservices.example/token/quote",
        "https://a1b2c3d4e5.execute-api.us-east-1.amazonaws.com/prod/rfq_mm1_v2_usdc_weth",
        "https://rfq-prod-1234567890.eu-west-2.elb.amazonaws.com/USDC-WETH-RFQ-v2",
        "http://[2001:db8::1]:8080/quote",
    ],
)
def test_display_name_preserves_ordinary_id(filler):
    assert format_display_name(filler) == filler


def test_display_name_hides_randomly_generated_keys():
    generator = random.Random(1)
    for _ in range(200):
        for key in (
            str(uuid.UUID(bytes=generator.randbytes(16))),
            base64.b64encode(generator.randbytes(24)).decode(),
            base64.urlsafe_b64encode(generator.randbytes(18)).decode(),
            "".join(generator.choices(string.ascii_lowercase + string.digits, k=20)),
            "".join(generator.choices(string.ascii_letters + string.digits, k=16)),
        ):
            name = format_display_name(f"https://rfq.example/{key}/quote")
            assert not any(key[index : index + 12] in name for index in range(len(key) - 11)), key


@pytest.mark.parametrize("unit", [":", "://", "a", ";", ";a", "a-", "key", "a.", "@:", "/key/", "/Ab"])
def test_display_name_terminates_on_input_that_is_infeasible_in_quadratic_time(unit):
    assert format_display_name("https://rfq.example" + unit * 100_000 + "x").startswith("https://")


def test_redact_urls_changes_only_urls():
    order_hash, url = "0x" + HEX_KEY * 2, f"https://bot:pw@rfq.example/{HEX_KEY}/quote"

    redacted = names.redact_urls(f"why? order {order_hash} failed at ({url}), see rfq.example?hunter2")

    assert redacted.startswith(
        f"why? order {order_hash} failed at ({format_display_name(url)}), see rfq.example~"
    )
    assert "hunter2" not in redacted


HOSTS = [
    "10.0.0.5:8545",
    "10.0.0.5",
    "[2001:db8::1]:8080",
    "filler-svc:8080",
    "localhost",
    "rpc",
    "rfq.example",
]
URL_SUFFIXES = ["/quote?apikey={}", "?token={}", "?k={}&chain=1", "/q?{}", "#access_token={}", "/q;key={}"]


@pytest.mark.parametrize("sentence", ["{} is down", "see ({}), please", 'url="{}".', "[log]({})"])
@pytest.mark.parametrize("host", HOSTS)
def test_redact_urls_removes_credentials_of_url_without_scheme(sentence, host):
    urls = [host + suffix.format("SECRET") for suffix in URL_SUFFIXES]
    for url in [*urls, f"bot:SECRET@{host}", f"{host}/v2/{HEX_KEY}", f"{host}/{HEX_KEY}/quote"]:
        redacted = names.redact_urls(sentence.format(url))

        assert "SECRET" not in redacted
        assert HEX_KEY[:8] not in redacted
        assert host in redacted
        assert names.redact_urls(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "rotated apikey=hunter2 today",
        "PASSWORD='hunter2'",
        "sent x-api-key: hunter2",
        'body {"apiKey": "hunter2"}',
        "Authorization: Bearer hunter2.a-b",
        "https%3A%2F%2Frpc%2Fquote%3Ftoken%3Dhunter2",
        "GET /quote?k=hunter2 failed",
    ],
)
def test_redact_urls_removes_named_credential(text):
    redacted = names.redact_urls(text)

    assert "hunter2" not in redacted
    assert names.redact_urls(redacted) == redacted


@pytest.mark.parametrize(
    ("sentence", "key"),
    [
        ("{}", HEX_KEY),
        ("we rotated ({}).", "live_Xq7ZpK2vRt9BwY4mNc8LdH3j"),
        ("they sent '{}', twice", "q8Zr/Kx2Vb+7TmW4nLp9Yc3HdJ0="),
        ("their token {} leaked", "123e4567-e89b-12d3-a456-426614174000"),
        ("the new API key is {}", "x7Kq9Zp2Wv4R"),
        ("ran it with --api-key {}", HEX_KEY * 2),
        ("apikey = {}", "hunter2"),
    ],
)
def test_redact_free_text_removes_key_outside_url(sentence, key):
    redacted = names.redact_free_text(sentence.format(key))

    assert redacted == sentence.format("***") == names.redact_free_text(redacted)


@pytest.mark.parametrize(
    "text",
    [
        "ProvisionedThroughputExceededException in fadebreaker-production-us-east-2",
        f"commit {HEX_KEY}01234567, order {HEX_KEY * 2}, filler 0x{HEX_KEY}01234567",
        f"the key rotation failed; token 0x{HEX_KEY}01234567 is paused",
        "is it down? yes, 14:05/14:20; faded 3/4 (75%), i.e. too many",
        "what?no idea, ask #on-call or alice@example.com",
        "see acme/quoter#123 and INC-2041/OPS-77, and/or v1.2.3",
        "wstETH/USDC and cbBTC/WETH on chain=42161, token=USDC, level=2",
        f"token: 0x{HEX_KEY}01234567, token=0x{HEX_KEY}01234567",
        f"order/0x{HEX_KEY * 2} and quote 123e4567-e89b-12d3-a456-426614174000",
        "the key: rotation failed; bypass=enabled; bearer of bad news",
        "10.0.0.5:8545/quote and filler-svc:8080 are down",
        "arn:aws:sts::123456789012:assumed-role/AWSReservedSSO_Admin_9f86d081884c7d65/alice@example.com",
        "faded 4 of 10: (4 + 1) / (10 + 20) = 16.7%, over 12%; blocked for 15 min",
        "节点故障，请稍后再试?",  # noqa: RUF001
    ],
)
def test_redact_free_text_preserves_prose(text):
    assert names.redact_free_text(text) == text


@pytest.mark.parametrize("unit", ["a", "?", "a?", "a/", "1.", "a-", "key", "key ", "#a", "a:1"])
def test_redact_free_text_terminates_on_input_that_is_infeasible_in_quadratic_time(unit):
    assert names.redact_free_text("note " + unit * 100_000).startswith("note ")
