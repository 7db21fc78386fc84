import { MediaType } from '@tacet/shared/http';

/** The client's side of one exchange. Exactly one of `whole`, `end` and `fail` finishes it. */
export interface ClientAnswer {
  /** A response that arrived in one piece. */
  whole(status: number, mediaType: string | undefined, body: Uint8Array): void;
  start(status: number, mediaType: string | undefined, length: string | undefined): void;
  /** Returns false when the client is behind. The exchange then waits until it is resumed or aborted. */
  write(bytes: Uint8Array, exchange: Exchange): boolean;
  end(): void;
  /** Before `start`, an error response. After it, a cut: a broken response must never look whole. */
  fail(fault: RelayFault): void;
}

/** The gateway's side of one exchange. */
export interface Exchange {
  resume(): void;
  /** Breaks it off, and fails the answer with `fault` unless that has finished. */
  abort(fault: RelayFault): void;
}

/** One of the relay's own refusals. `error` is a proxy error type (RFC 9209 §2.3). */
export interface RelayFault {
  readonly status: number;
  readonly error: string;
  readonly detail: string;
}

const fault = (status: number, error: string, detail: string): RelayFault => ({ status, error, detail });

export const Faults = {
  empty: fault(400, 'http_request_error', 'The request has no body. Send an encapsulated request.'),
  badUpgrade: fault(400, 'http_request_error', 'The relay upgrades only to a WebSocket for cells or for a tunnel.'),
  notBinary: fault(400, 'http_request_error', 'A tunnel takes binary messages, and none after the empty one.'),
  notFound: fault(404, 'destination_not_found', 'The relay has no gateway at this path. Check the address.'),
  method: fault(405, 'http_request_error', 'Use POST for a request, or GET for the directory or the keys.'),
  slowSender: fault(408, 'http_request_error', 'The request arrived too slowly.'),
  tooLarge: fault(413, 'http_request_error', 'The request is larger than the relay passes to this gateway.'),
  mediaType: fault(415, 'http_request_error', `Send ${MediaType.request} or ${MediaType.chunkedRequest}.`),
  clientRate: fault(429, 'http_request_denied', 'This address sends more requests a second than the relay allows.'),
  clientStreams: fault(429, 'connection_limit_reached', 'This address has as many streams as the relay allows.'),
  clientConnections: fault(429, 'connection_limit_reached', 'This address has as many sockets as the relay allows.'),
  gatewayRate: fault(429, 'http_request_denied', 'This gateway gets more requests a second than the relay allows.'),
  gatewayStreams: fault(429, 'connection_limit_reached', 'This gateway has as many streams as the relay allows.'),
  clientLeft: fault(499, 'connection_terminated', 'The client left, or stopped reading.'),
  internal: fault(500, 'proxy_internal_error', 'The relay failed. Its log has the cause.'),
  chunkedRefused: fault(501, 'incremental_refused', 'The relay passes no chunked messages to this gateway.'),
  dns: fault(502, 'dns_error', "The relay cannot resolve the gateway's name."),
  prohibited: fault(502, 'destination_ip_prohibited', "The gateway's name leads to a private address."),
  refused: fault(502, 'connection_refused', 'The gateway refused the connection. It may be down.'),
  unreachable: fault(502, 'destination_unavailable', 'The relay cannot reach the gateway.'),
  certificate: fault(502, 'tls_certificate_error', "The relay does not trust the gateway's certificate."),
  tls: fault(502, 'tls_protocol_error', 'TLS between the relay and the gateway failed.'),
  cut: fault(502, 'connection_terminated', 'The connection to the gateway broke. The request may have reached it.'),
  badAnswer: fault(502, 'http_protocol_error', 'The gateway answered with an unexpected status or media type.'),
  answerTooLarge: fault(502, 'http_response_body_size', "The gateway's answer is larger than the relay passes on."),
  overloaded: fault(503, 'connection_limit_reached', 'Too many requests are waiting for this gateway. Try again.'),
  stopping: fault(503, 'connection_limit_reached', 'The relay is stopping. Try again.'),
  connectTimeout: fault(504, 'connection_timeout', 'The gateway did not accept a connection in time.'),
  timeout: fault(504, 'http_response_timeout', 'The gateway was silent for too long.'),
} as const satisfies Record<string, RelayFault>;

const BY_CODE: readonly (readonly [RegExp, RelayFault])[] = [
  [/^PRIVATE_ADDRESS$/, Faults.prohibited],
  [/^(ENOTFOUND|EAI_)/, Faults.dns],
  [/^ECONNREFUSED$/, Faults.refused],
  [/^(UND_ERR_CONNECT_TIMEOUT|ETIMEDOUT)$/, Faults.connectTimeout],
  [/^UND_ERR_(HEADERS|BODY)_TIMEOUT$/, Faults.timeout],
  [/^(ERR_SSL_|EPROTO$)/, Faults.tls],
  [/CERT|^UNABLE_TO_/, Faults.certificate],
  [/^(ECONNRESET|EPIPE|UND_ERR_(SOCKET|DESTROYED|RES_CONTENT_LENGTH_MISMATCH))$/, Faults.cut],
  [/^(HPE_|UND_ERR_HEADERS_OVERFLOW$)/, Faults.badAnswer],
  [/^UND_ERR_RES_EXCEEDED_MAX_SIZE$/, Faults.answerTooLarge],
];

/** What to tell the client of a failed exchange. The error's own text may name the gateway's host, so it stays here. */
export function gatewayFault(error: unknown): RelayFault {
  const { code, name } = error as { code?: unknown; name?: unknown };
  if (name === 'TimeoutError') return Faults.timeout;
  if (name === 'HTTPParserError') return Faults.badAnswer;
  return BY_CODE.find(([pattern]) => pattern.test(String(code)))?.[1] ?? Faults.unreachable;
}

const CURES = new Map<unknown, string>([
  [Faults.certificate, 'If its authority is a private one, name that in ca.'],
  [Faults.tls, 'Check that its port serves TLS, and whether it wants clientCert.'],
  [Faults.cut, 'It may want clientCert, or https in its URL.'],
  [Faults.prohibited, 'If that is meant, set allowPrivate for it.'],
]);

/** For `tacet check`, and never for a client: `text` and the setting that may mend this fault. */
export const withCure = (text: string, fault: unknown): string =>
  CURES.has(fault) ? `${text} ${CURES.get(fault)}` : text;

/** The fields and body of the response that reports a fault. */
export function describeFault({ status, error, detail }: RelayFault): {
  headers: Record<string, string>;
  body: string;
} {
  const body = JSON.stringify({ status, title: error, detail });
  const headers = {
    'content-type': MediaType.problem,
    'content-length': String(Buffer.byteLength(body)),
    'proxy-status': `tacet; error=${error}`,
    ...(status === Faults.method.status && { allow: 'GET, HEAD, POST, OPTIONS' }),
  };
  return { headers, body };
}
