import { defined } from '../fields.ts';
import { isObject, type Json, type JsonObject, textOf } from '../json.ts';
import { objectsIn } from '../walk.ts';
import { readAgentCard, SCHEME_TYPES } from './card.ts';

/** A 1.0 card as 0.2 and 0.3 write it, unsigned. Its `url` is that of the first 0.3 interface, or else of the first. */
export function legacyCard(card: JsonObject): JsonObject {
  const { supportedInterfaces, capabilities, securitySchemes, securityRequirements, skills, provider, ...plain } =
    readAgentCard(card).fields;
  const all = objectsIn(supportedInterfaces);
  const old = all.filter(({ protocolVersion }) => textOf(protocolVersion).startsWith('0.'));
  const [main, ...others] = (old.length > 0 ? old : all).map(({ url = '', protocolBinding = 'JSONRPC' }) => ({
    url,
    transport: protocolBinding,
  }));
  const { extendedAgentCard, ...able } = (capabilities ?? {}) as JsonObject;
  return defined({
    description: '',
    version: '',
    defaultInputModes: [],
    defaultOutputModes: [],
    ...plain,
    protocolVersion: old[0]?.protocolVersion ?? '0.3',
    url: main?.url ?? '',
    preferredTransport: main?.transport,
    additionalInterfaces: others.length > 0 ? others : undefined,
    provider: isObject(provider) ? { url: '', organization: '', ...provider } : undefined,
    capabilities: able,
    supportsAuthenticatedExtendedCard: extendedAgentCard,
    securitySchemes: isObject(securitySchemes) ? legacySchemes(securitySchemes) : undefined,
    security: legacyRequirements(securityRequirements),
    skills: objectsIn(skills).map(({ securityRequirements: needs, ...skill }) =>
      defined({ id: '', name: '', description: '', tags: [], ...skill, security: legacyRequirements(needs) }),
    ),
  });
}

/** One card that clients of both versions can read, since not all those of 1.0 name their version when they ask. */
export function dualCard(card: JsonObject): JsonObject {
  const legacy = legacyCard(card);
  const both = (current: Json | undefined, old: Json | undefined): JsonObject =>
    Object.assign({}, ...objectsIn([current ?? null, old ?? null]));
  const skills = objectsIn(card.skills);
  const schemes = card.securitySchemes;
  return defined({
    ...card,
    ...legacy,
    capabilities: both(card.capabilities, legacy.capabilities),
    skills: objectsIn(legacy.skills).map((skill, index) => both(skills[index], skill)),
    securitySchemes: isObject(legacy.securitySchemes)
      ? Object.fromEntries(
          Object.entries(legacy.securitySchemes).map(([name, old]) => [
            name,
            both((schemes as JsonObject)?.[name], old),
          ]),
        )
      : undefined,
  });
}

function legacyRequirements(requirements: Json | undefined): Json | undefined {
  if (requirements === undefined) return undefined;
  return objectsIn(requirements).map(({ schemes = {} }) =>
    Object.fromEntries(
      Object.entries(schemes as JsonObject).map(([name, scopes]) => [name, (scopes as JsonObject).list ?? []]),
    ),
  );
}

function legacySchemes(schemes: JsonObject): JsonObject {
  const written = new Map<string, JsonObject>();
  for (const [name, scheme] of Object.entries(schemes)) {
    const [kind, fields] = Object.entries(scheme as JsonObject)[0] as [keyof typeof SCHEME_TYPES, JsonObject];
    const { location, flows: given, ...rest } = fields;
    const flows = kind === 'oauth2SecurityScheme' ? legacyFlows((given ?? {}) as JsonObject) : undefined;
    // A flow that reading the card set apart goes back into its scheme.
    const whole = flows && written.get(name.replace(`#${Object.keys(flows)[0]}`, ''))?.flows;
    if (isObject(whole)) Object.assign(whole, flows);
    else written.set(name, defined({ type: SCHEME_TYPES[kind], in: location, ...rest, flows }));
  }
  return Object.fromEntries(written);
}

/** 0.3 has neither PKCE nor the device flow. */
function legacyFlows({ deviceCode, ...flows }: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(flows).map(([kind, flow]) => {
      const { pkceRequired, ...rest } = flow as JsonObject;
      return [kind, { scopes: {}, ...rest }];
    }),
  );
}
