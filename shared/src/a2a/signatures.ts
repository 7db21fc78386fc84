import type { KeyObject } from 'node:crypto';
import type { FlattenedJWSInput, JWK } from 'jose';
import { isObject, type Json, type JsonObject } from './json.ts';
import { objectsIn } from './walk.ts';

const MAX_SIGNATURES = 16;

/** One of a card's protobuf messages, as far as A2A §8.4.1 needs it. */
interface Shape {
  /** Each REQUIRED field with its default. These are present even when empty. */
  readonly required?: JsonObject;
  /** The fields without presence, which are left out when empty. `optional` fields and messages are not among them. */
  readonly plain?: readonly string[];
  /** The shape of each field that is a message or a list of them. `*` is any key of a map. */
  readonly fields?: Readonly<Record<string, Shape>>;
}

const REQUIREMENT: Shape = { plain: ['schemes'], fields: { schemes: { fields: { '*': { plain: ['list'] } } } } };
const OLD_FLOW: Shape = { plain: ['authorizationUrl', 'tokenUrl', 'refreshUrl', 'scopes'] };
const flow = (urls: JsonObject): Shape => ({
  required: { ...urls, tokenUrl: '', scopes: {} },
  plain: ['refreshUrl', 'pkceRequired'],
});
const scheme = (required: JsonObject, fields?: Shape['fields']): Shape => ({
  required,
  plain: ['description', 'bearerFormat', 'oauth2MetadataUrl'],
  fields,
});
const FLOWS: Shape = {
  fields: {
    authorizationCode: flow({ authorizationUrl: '' }),
    clientCredentials: flow({}),
    deviceCode: flow({ deviceAuthorizationUrl: '' }),
    implicit: OLD_FLOW,
    password: OLD_FLOW,
  },
};
const SCHEME: Shape = {
  fields: {
    apiKeySecurityScheme: scheme({ location: '', name: '' }),
    httpAuthSecurityScheme: scheme({ scheme: '' }),
    oauth2SecurityScheme: scheme({ flows: {} }, { flows: FLOWS }),
    openIdConnectSecurityScheme: scheme({ openIdConnectUrl: '' }),
    mtlsSecurityScheme: scheme({}),
  },
};
const CARD: Shape = {
  required: {
    name: '',
    description: '',
    supportedInterfaces: [],
    version: '',
    capabilities: {},
    defaultInputModes: [],
    defaultOutputModes: [],
    skills: [],
  },
  plain: ['securitySchemes', 'securityRequirements'],
  fields: {
    supportedInterfaces: { required: { url: '', protocolBinding: '', protocolVersion: '' }, plain: ['tenant'] },
    provider: { required: { url: '', organization: '' } },
    capabilities: { plain: ['extensions'], fields: { extensions: { plain: ['uri', 'description', 'required'] } } },
    securitySchemes: { fields: { '*': SCHEME } },
    securityRequirements: REQUIREMENT,
    skills: {
      required: { id: '', name: '', description: '', tags: [] },
      plain: ['examples', 'inputModes', 'outputModes', 'securityRequirements'],
      fields: { securityRequirements: REQUIREMENT },
    },
  },
};

function withoutDefaults(node: Json, shape: Shape, fill: boolean): Json {
  if (Array.isArray(node)) return node.map((item) => withoutDefaults(item, shape, fill));
  if (!isObject(node)) return node;
  const { required, plain = [], fields = {} } = shape;
  const members = Object.entries(node).flatMap(([name, value]) => {
    const empty = !value || (typeof value === 'object' && Object.keys(value).length === 0);
    if (value === undefined || (empty && plain.includes(name))) return [];
    const inner = Object.hasOwn(fields, name) ? fields[name] : fields['*'];
    return [[name, inner ? withoutDefaults(value, inner, fill) : value]];
  });
  return { ...(fill && required), ...Object.fromEntries(members) };
}

/** A card with every field that A2A requires, even where it is empty, and no other empty field (A2A §5.7). */
export function withRequiredFields(card: JsonObject): JsonObject {
  return withoutDefaults(card, CARD, true) as JsonObject;
}

/** The texts that signers take a card to be. */
export interface SignedPayloads {
  /** As A2A §8.4.1 says. */
  readonly specified: string;
  /** The same, by a signer that does not add the required fields which its card lacks, as in that section's example. */
  readonly unfilled: string;
  /** The card as it is written. */
  readonly written: string;
  /** What the JavaScript and Python SDKs read of it, less all that is empty. */
  readonly defined: string;
}

export async function signedPayloads(card: JsonObject): Promise<SignedPayloads> {
  const [{ canonicalizeAgentCard }, { default: canonicalize }] = await Promise.all([
    import('@a2a-js/sdk'),
    import('canonicalize'),
  ]);
  const { signatures, ...written } = JSON.parse(JSON.stringify(card));
  return {
    specified: canonicalize(withRequiredFields(written)) as string,
    unfilled: canonicalize(withoutDefaults(written, CARD, false)) as string,
    written: canonicalize(written) as string,
    defined: canonicalizeAgentCard(written),
  };
}

/** What a signature covers: all that the card says, or only what the official SDKs read of it. */
export type SignatureCoverage = 'written' | 'defined';

/**
 * What a signature by one of `keys` covers, or nothing if the card has none.
 * A signature's own `jku` or `jwk` is never used: the one would be a fetch outside the binding, the other no check.
 */
export async function signedCoverage(
  card: JsonObject,
  keys: readonly (KeyObject | JWK)[],
): Promise<SignatureCoverage | undefined> {
  const { flattenedVerify } = await import('jose');
  const { specified, unfilled, written, defined } = await signedPayloads(card);
  const whole = [specified, unfilled, written];
  for (const text of new Set([...whole, defined])) {
    const payload = Buffer.from(text).toString('base64url');
    for (const signature of objectsIn(card.signatures).slice(0, MAX_SIGNATURES)) {
      const jws = { ...signature, header: signature.header ?? undefined, payload } as FlattenedJWSInput;
      const results = await Promise.allSettled(keys.map((key) => flattenedVerify(jws, key)));
      if (results.some(({ status }) => status === 'fulfilled')) return whole.includes(text) ? 'written' : 'defined';
    }
  }
  return undefined;
}
