/** The caller's side of cA2A, as the last step before a send leaves. */
import { attestationPolicySchema, attesterSchema } from '@tacet/ca2a/attestation';
import { Caller } from '@tacet/ca2a/caller';
import { readChain, SigningKey } from '@tacet/ca2a/credentials';
import {
  audienceAt,
  CAPABILITY_HEADER,
  DELEGATE_HEADER,
  EXTENSION_URI,
  HANDLE_HEADER,
  isDelegated,
} from '@tacet/ca2a/extension';
import { parseSettings } from '@tacet/runtime/settings';
import { isSend, type JsonObject } from '@tacet/shared/a2a';
import type { Fields } from '@tacet/shared/bhttp';
import { TacetError } from '@tacet/shared/errors';
import type { z } from 'zod';
import { type DelegationOptions, delegationSchema } from './settings.ts';

export type { DelegationOptions };

export interface DelegatingCaller {
  /** The returned `a2a-extensions` header includes the caller's own, and replaces it. */
  prepare(
    send: { method: string; params: JsonObject; headers: Fields; gatewayKey: string; agent: string },
    getOffer: (nonce: string) => Promise<unknown>,
  ): Promise<{ params: JsonObject; headers: Fields }>;
}

/** Reads the files that the settings name. Resolves to nothing if delegation is not configured. */
export async function openDelegation(options: DelegationOptions = {}): Promise<DelegatingCaller | undefined> {
  const settings = parseSettings(delegationSchema, options);
  const { key, chain, delegateFor, calleeAttestation, attester, ...rest } = settings;
  if (!key) {
    const [stray] = Object.entries(settings).find(([, value]) => value) ?? [];
    if (!stray) return undefined;
    throw new TacetError('CONFIG_ERROR', `The setting "${stray}" needs the caller's key. Give it with --key.`);
  }
  const caller = new Caller({
    ...rest,
    key: SigningKey.read(key),
    chain: chain === undefined ? undefined : readChain(chain),
    delegateForSeconds: delegateFor === undefined ? undefined : Number.parseInt(delegateFor, 10),
    calleeAttestation: await inlined(calleeAttestation, attestationPolicySchema),
    attester: await inlined(attester, attesterSchema),
  });
  return {
    async prepare({ method, params, headers, gatewayKey, agent }, getOffer): ReturnType<DelegatingCaller['prepare']> {
      if (!isSend(method)) return { params, headers: [] };
      // Signing over it would void its proof, and passing it on would skip the sealing and appraisal asked for here.
      if (isDelegated(params)) {
        throw new TacetError('TRANSPORT_ERROR', 'The message already has cA2A keys. Remove them, or leave out --key.');
      }
      const handle = valuesOf(headers, HANDLE_HEADER)[0];
      const asked = valuesOf(headers, 'a2a-extensions', 'x-a2a-extensions').flatMap((value) => value.split(','));
      const extensions = new Set([...asked.map((uri) => uri.trim()).filter(Boolean), EXTENSION_URI]);
      const [capability, audience] = [capabilityIn(headers), audienceAt(gatewayKey, agent)];
      return {
        params: await caller.prepare(
          { method, params, handle, capability, delegate: delegateIn(headers), audience },
          getOffer,
        ),
        headers: [['a2a-extensions', [...extensions].join(',')]],
      };
    },
  };
}

/** For a client without a key: a call that was meant to be delegated must not leave as a plain one. */
export function refuseStrayHandle(headers: Fields): void {
  if (valuesOf(headers, HANDLE_HEADER, CAPABILITY_HEADER, DELEGATE_HEADER).length === 0) return;
  throw new TacetError('NOT_DELEGATED', 'The request asks for delegation, but this client has no key. Give it --key.');
}

function valuesOf(headers: Fields, ...names: string[]): string[] {
  return headers.filter(([header]) => names.includes(header.toLowerCase())).map(([, value]) => value);
}

function capabilityIn(headers: Fields): string | undefined {
  const [value] = valuesOf(headers, CAPABILITY_HEADER);
  return value && decoded(value, CAPABILITY_HEADER);
}

/** Many HTTP clients drop a header that is empty, which would delegate everything. Hence the word `none`. */
function delegateIn(headers: Fields): string[] | undefined {
  const values = valuesOf(headers, DELEGATE_HEADER);
  if (values.length === 0) return undefined;
  const items = values.flatMap((value) => value.split(',')).map((item) => item.trim());
  return items.filter((item) => item !== '' && item !== 'none').map((item) => decoded(item, DELEGATE_HEADER));
}

function decoded(value: string, header: string): string {
  try {
    return decodeURIComponent(value);
  } catch {
    throw new TacetError('TRANSPORT_ERROR', `The ${header} header must be percent-encoded UTF-8.`);
  }
}

async function inlined<S extends z.ZodType>(
  setting: string | z.output<S> | undefined,
  schema: S,
): Promise<z.output<S> | undefined> {
  if (typeof setting !== 'string') return setting;
  const document = (await import('@tacet/runtime/config-file')).readConfig(setting, 'attestation settings');
  if (Object.keys(document).length === 0) throw new TacetError('CONFIG_ERROR', `${setting} sets nothing.`);
  return parseSettings(schema, document, (path) => [setting, path.join('.')].filter(Boolean).join(': '));
}
