/** Time stamps and chain anchors: making them, and checking them for `verify-dag` and `verify-chain`. */
import { X509Certificate } from 'node:crypto';
import { existsSync, readFileSync, statSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import {
  ANCHOR_REGISTRY,
  anchorSchema,
  checkAuthority,
  evmAddress,
  type Rpc,
  readTimestamp,
  sendAnchor,
  timestampQuery,
  verifyAnchor,
} from '@tacet/ca2a/anchors';
import { parseAs, readJsonFile } from '@tacet/ca2a/encoding';
import { ask } from '@tacet/runtime/ask';
import { readAuthorities } from '@tacet/runtime/files';
import { checkUrl } from '@tacet/runtime/net';
import { flag } from '@tacet/runtime/settings';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { checkpointDigest } from '@tacet/shared/tlog';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { isoDate, printable, printJson } from '../output.ts';
import { readCheckpoint } from './checkpoints.ts';

const MAX_STAMP_BYTES = 256 * 1024;

export const stamp: Run = async ({ args: [file = ''], settings }) => {
  const { tsa, out = `${file}.tsr` } = await settings(z.strictObject({ tsa: z.string(), out: z.string().optional() }));
  const digest = checkpointDigest(readCheckpoint(file));
  // A stamp cannot be had again for the same date.
  if (existsSync(out))
    throw new TacetError('CONFIG_ERROR', `${out} exists, and may be an earlier stamp. Give another --out.`);
  const { query, nonce } = timestampQuery(digest);
  const who = 'The time-stamping authority';
  const post = { type: 'application/timestamp-query', body: query };
  const { status, body } = await ask(checkUrl(tsa, '--tsa', true), { who, post, maxBytes: MAX_STAMP_BYTES });
  if (status !== 200) throw new TacetError('PEER_REFUSED', `${who} answered ${status}.`);
  const stamped = readTimestamp(body);
  if (stamped.nonce !== nonce || !stamped.digest.equals(digest)) {
    throw new TacetError('TIMESTAMP_INVALID', 'The time stamp answers another query than the one that was sent.');
  }
  await writeFile(out, body, { flag: 'wx' }).catch((error) => {
    throw new TacetError('CONFIG_ERROR', `Cannot write ${out}: ${messageOf(error)}.`);
  });
  console.error(`Stamped at ${isoDate(stamped.time)}, and saved as ${out}.`);
};

const answerSchema = z.object({ result: z.unknown().optional(), error: z.object({ message: z.string() }).nullish() });

function rpcAt(text: string, insecureHttp: boolean | undefined): Rpc {
  const url = checkUrl(text, '--rpc', insecureHttp);
  return async (method, params) => {
    const post = { type: 'application/json', body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params }) };
    const { status, body } = await ask(url, { who: 'The chain node', post });
    const answer = await new Response(body)
      .json()
      .then(answerSchema.parse)
      .catch(() => undefined);
    if (answer && !answer.error && status === 200) return answer.result;
    const why = answer?.error
      ? printable(answer.error.message.slice(0, 300))
      : `HTTP ${status}, and no JSON-RPC result`;
    throw new TacetError('PEER_REFUSED', `The chain node refused ${method}: ${why}.`);
  };
}

const sendSchema = z.strictObject({
  rpc: z.string(),
  from: evmAddress,
  contract: evmAddress.prefault(ANCHOR_REGISTRY),
  insecureHttp: flag.optional(),
});

export const anchor: Run = async ({ args: [file = ''], settings }) => {
  const { rpc, from, contract, insecureHttp } = await settings(sendSchema);
  printJson(await sendAnchor(rpcAt(rpc, insecureHttp), checkpointDigest(readCheckpoint(file)), from, contract));
};

interface AnchorFlags {
  readonly timestamp?: readonly string[] | undefined;
  readonly tsaCa?: string | undefined;
  readonly anchor?: readonly string[] | undefined;
  readonly rpc?: string | undefined;
  readonly insecureHttp?: boolean | undefined;
}

interface Dated {
  readonly by: 'timestamp' | 'anchor';
  readonly value: Buffer;
  /** Unix milliseconds. */
  readonly time: number;
}

/** Verifies each stamp and anchor that the flags name. Every one must be on one of `values`. */
export async function datesOf(values: readonly Buffer[], flags: AnchorFlags): Promise<Dated[]> {
  const { timestamp = [], anchor: anchors = [], tsaCa, rpc } = flags;
  const dated: Dated[] = [];
  for (const file of timestamp) {
    if (!tsaCa) throw new TacetError('CONFIG_ERROR', "--timestamp needs --tsa-ca, the authority's root certificate.");
    const pems = readAuthorities(tsaCa).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
    const stamped = readTimestamp(readStamp(file));
    checkAuthority(
      stamped,
      pems.map((pem) => new X509Certificate(pem)),
    );
    const value = values.find((each) => each.equals(stamped.digest));
    if (!value)
      throw new TacetError('TIMESTAMP_INVALID', `The time stamp ${file} is on none of the given checkpoints.`);
    dated.push({ by: 'timestamp', value, time: stamped.time });
  }
  for (const file of anchors) {
    if (!rpc) throw new TacetError('CONFIG_ERROR', '--anchor needs --rpc, a node of that chain that you trust.');
    const document = readJsonFile(file, 'ANCHOR_INVALID');
    const given = parseAs(anchorSchema, Object(document).anchor ?? document, 'ANCHOR_INVALID', file);
    dated.push({ by: 'anchor', ...(await verifyAnchor(rpcAt(rpc, flags.insecureHttp), given, values)) });
  }
  return dated;
}

function readStamp(file: string): Buffer {
  try {
    if (statSync(file).size > MAX_STAMP_BYTES) throw new Error('it is over 256 KiB');
    return readFileSync(file);
  } catch (error) {
    throw new TacetError('FILE_UNREADABLE', `Cannot read the time stamp ${file}: ${messageOf(error)}.`);
  }
}
