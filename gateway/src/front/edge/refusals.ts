import type { ServerResponse } from 'node:http';
import { utf8 } from '@tacet/shared/bytes';
import { MediaType, ProblemType } from '@tacet/shared/http';

/** An outer response. Any status but 200 has a problem for its body. */
export interface Outer {
  readonly status: number;
  readonly body: Uint8Array;
}

const problem = (status: number, title: string, type?: string): Outer => ({
  status,
  body: utf8(JSON.stringify({ type, title, status })),
});

/** All that is ever refused in the clear. Each is decided before anything has been decrypted (RFC 9458 §5.2). */
export const OuterRefusal = {
  key: problem(400, 'The key configuration is not one that this gateway holds.', ProblemType.key),
  undecryptable: problem(400, 'The request does not decrypt under its key configuration.', ProblemType.key),
  malformed: problem(400, 'The encapsulated request is cut short or malformed.'),
  size: problem(400, "This gateway takes only tacet cells, and the request is not of a cell's size."),
  unauthorized: problem(401, 'This gateway serves only its own relay.'),
  runs: problem(403, 'This gateway requires the cover profile, and takes no chunked requests.'),
  notFound: problem(404, 'The gateway is at /.well-known/ohttp-gateway.'),
  method: problem(405, 'Use POST, or GET for the keys.'),
  tooLarge: problem(413, 'The request is larger than this gateway takes.'),
  mediaType: problem(415, `The content type must be ${MediaType.request} or ${MediaType.chunkedRequest}.`),
  overloaded: problem(503, 'The gateway is overloaded.'),
  noKeys: problem(503, 'The gateway has no current key.'),
} as const;

/** The refusal for an error from opening a request. */
export function refusalFor(error: unknown): Outer {
  const { code } = Object(error) as { code?: string };
  if (code === 'OHTTP_KEY') return OuterRefusal.key;
  if (code === 'OHTTP_DECRYPT') return OuterRefusal.undecryptable;
  return code === 'TOO_LARGE' ? OuterRefusal.tooLarge : OuterRefusal.malformed;
}

export function respond(response: ServerResponse, { status, body }: Outer): void {
  // The rest of a refused request is not worth reading.
  if (!response.req.complete) response.shouldKeepAlive = false;
  response.sendDate = false;
  const type = status === 200 ? MediaType.response : MediaType.problem;
  response.writeHead(status, { 'content-type': type, 'content-length': body.length }).end(body);
}
