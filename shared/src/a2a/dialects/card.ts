import {
  anyBoolean,
  anyString,
  boolean,
  defined,
  FieldError,
  type FieldReader,
  listOf,
  type MessageOptions,
  type MessageReader,
  messageOf,
  string,
  struct,
} from '../fields.ts';
import { isObject, type Json, type JsonObject, RawNumber, stringifyJson, textOf } from '../json.ts';
import { objectsIn } from '../walk.ts';

/** The members of 1.0's SecurityScheme, each with the `type` that 0.3 gives it. */
export const SCHEME_TYPES = {
  apiKeySecurityScheme: 'apiKey',
  httpAuthSecurityScheme: 'http',
  oauth2SecurityScheme: 'oauth2',
  openIdConnectSecurityScheme: 'openIdConnect',
  mtlsSecurityScheme: 'mutualTLS',
} as const;

export interface ReadCard {
  /** In 1.0 ProtoJSON, without signatures and without members that 1.0 does not define. */
  readonly fields: JsonObject;
  /** Each field that could not be read and is left out, with the reason. */
  readonly dropped: readonly string[];
}

/**
 * Reads an Agent Card of 0.2, 0.3 or 1.0, or of several at once, in any of the forms that the official SDKs write.
 * One bad field does not cost the card, since direct clients pass over it too. Throws a `FieldError` if it has no name.
 */
export function readAgentCard(written: Json): ReadCard {
  const dropped: string[] = [];
  const lenient =
    (read: FieldReader): FieldReader =>
    (value, path) => {
      try {
        return read(value, path);
      } catch (error) {
        if (!(error instanceof FieldError)) throw error;
        dropped.push(error.message);
        return undefined;
      }
    };
  const { url, preferredTransport, additionalInterfaces, protocolVersion, supportsAuthenticatedExtendedCard, ...rest } =
    cardReader(lenient)(written, 'card');
  const fields = withRequirements(rest);

  if (!fields.supportedInterfaces) {
    const main = url === undefined ? [] : [{ url, protocolBinding: preferredTransport ?? 'JSONRPC' }];
    const listed = [...main, ...objectsIn(additionalInterfaces)].map(
      (entry): JsonObject => ({ protocolVersion: protocolVersion ?? '0.3', ...entry }),
    );
    // 0.3 advises that the main interface be listed again among the others.
    const distinct = new Map(listed.map((entry) => [`${entry.protocolBinding} ${entry.url}`, entry]));
    if (distinct.size > 0) fields.supportedInterfaces = [...distinct.values()];
  }
  if (supportsAuthenticatedExtendedCard !== undefined) {
    fields.capabilities = {
      extendedAgentCard: supportsAuthenticatedExtendedCard,
      ...(fields.capabilities as JsonObject),
    };
  }
  if (isObject(fields.securitySchemes)) fields.securitySchemes = oneFlowEach(fields.securitySchemes);
  return { fields, dropped };
}

/** `version: 1.0` is a common slip, which the JavaScript SDKs take. */
const text: FieldReader = (value, path) =>
  typeof value === 'number' || value instanceof RawNumber ? stringifyJson(value) : string(value, path);

const binding: FieldReader = (value, path) => {
  const name = textOf(anyString(value, path));
  const letters = name.toUpperCase().replace(/[-_+ /]/g, '');
  if (/^(REST|HTTP|HTTPJSON)$/.test(letters)) return 'HTTP+JSON';
  return /^JSONRPC(2(\.0)?)?$/.test(letters) ? 'JSONRPC' : name || undefined;
};

function mapOf(read: FieldReader): FieldReader {
  return (value, path) =>
    defined(
      Object.fromEntries(
        Object.entries(struct(value, path)).map(([name, member = null]) => [name, read(member, `${path}.${name}`)]),
      ),
    );
}

function unlessEmpty(read: FieldReader): FieldReader {
  return (value, path) => {
    const field = read(value, path);
    return isObject(field) && Object.keys(field).length === 0 ? undefined : field;
  };
}

/** The JavaScript SDK serves its own form of a oneof, `{scheme: {$case, value}}`, which it cannot read back. */
function withoutCase(value: Json, path: string): JsonObject {
  const union = Object.values(struct(value, path)).find((member) => isObject(member) && '$case' in member);
  return isObject(union) ? { [textOf(union.$case)]: union.value } : (value as JsonObject);
}

/** A card for both versions has both lists, which say the same. */
function withRequirements({ security, securityRequirements = security, ...holder }: JsonObject): JsonObject {
  return defined({ ...holder, securityRequirements });
}

function cardReader(lenient: (read: FieldReader) => FieldReader): MessageReader {
  const object = (readers: Record<string, FieldReader>, options?: MessageOptions): MessageReader =>
    messageOf(Object.fromEntries(Object.entries(readers).map(([name, read]) => [name, lenient(read)])), options);
  const list = (item: FieldReader): FieldReader => listOf(lenient(item));
  const texts = list(text);

  const flow = object({
    authorizationUrl: string,
    deviceAuthorizationUrl: string,
    tokenUrl: string,
    refreshUrl: string,
    scopes: unlessEmpty(mapOf((value, path) => anyString(value ?? '', path))),
    pkceRequired: boolean,
  });
  const flows = object({
    authorizationCode: flow,
    clientCredentials: flow,
    implicit: flow,
    password: flow,
    deviceCode: flow,
  });
  const description = text;
  const kinds: Record<keyof typeof SCHEME_TYPES, FieldReader> = {
    apiKeySecurityScheme: object(
      { description, location: string, name: string },
      { aliases: { location: ['in', 'in_'] } },
    ),
    httpAuthSecurityScheme: object({ description, scheme: string, bearerFormat: string }),
    oauth2SecurityScheme: object({
      description,
      flows: (value, path) => flows(withoutCase(value, path), path),
      oauth2MetadataUrl: string,
    }),
    openIdConnectSecurityScheme: object({ description, openIdConnectUrl: string }),
    mtlsSecurityScheme: object({ description }),
  };
  const types = Object.entries(SCHEME_TYPES);
  const union = messageOf(kinds, { aliases: Object.fromEntries(types.map(([kind, type]) => [kind, [type]])) });
  const scheme: FieldReader = (value, path) => {
    const node = withoutCase(value, path);
    const read = union(node, path);
    if (Object.keys(read).length === 1) return read;
    const kind = types.find(([, type]) => type.toLowerCase() === textOf(node.type ?? impliedType(node)).toLowerCase());
    if (!kind) throw new FieldError(path, 'is not one of the security schemes that A2A defines');
    return union({ [kind[0]]: node }, path);
  };

  // `{schemes: {o: {list: [...]}}}` in ProtoJSON, `{schemes: {o: [...]}}` from Go, `{o: [...]}` in OpenAPI and 0.3.
  const scopes: FieldReader = (value, path) =>
    defined({ list: texts((isObject(value) ? value.list : value) ?? [], path) });
  const requirement: FieldReader = (value, path) => {
    const { schemes, ...others } = struct(value, path);
    const nested = (isObject(schemes) || schemes === null) && Object.keys(others).length === 0;
    return defined({ schemes: unlessEmpty(mapOf(scopes))(nested ? (schemes ?? {}) : value, path) });
  };
  const requirements: FieldReader = (value, path) => list(requirement)(isObject(value) ? [value] : value, path);
  const secured = { securityRequirements: requirements, security: requirements };

  const skill = object({
    id: text,
    name: text,
    description,
    tags: texts,
    examples: texts,
    inputModes: texts,
    outputModes: texts,
    ...secured,
  });
  const interfaces = list(
    object(
      { url: string, protocolBinding: binding, tenant: string, protocolVersion: text },
      { aliases: { protocolBinding: ['transport'] } },
    ),
  );
  return object(
    {
      name: anyString,
      description,
      supportedInterfaces: interfaces,
      provider: object({ url: string, organization: text }),
      version: text,
      documentationUrl: string,
      capabilities: object({
        streaming: anyBoolean,
        pushNotifications: anyBoolean,
        extensions: list(object({ uri: string, description, required: boolean, params: struct })),
        extendedAgentCard: anyBoolean,
      }),
      securitySchemes: unlessEmpty(mapOf(lenient(scheme))),
      ...secured,
      defaultInputModes: texts,
      defaultOutputModes: texts,
      skills: list((value, path) => withRequirements(skill(value, path))),
      iconUrl: string,
      url: string,
      preferredTransport: binding,
      additionalInterfaces: interfaces,
      protocolVersion: text,
      supportsAuthenticatedExtendedCard: anyBoolean,
    },
    { required: ['name'] },
  );
}

/** The Python SDK lets a scheme leave out its `type`. */
function impliedType(node: JsonObject): string | undefined {
  if (node.flows) return 'oauth2';
  if (node.openIdConnectUrl) return 'openIdConnect';
  return node.in ? 'apiKey' : node.scheme ? 'http' : undefined;
}

/** A 0.3 scheme may have several OAuth flows, and a 1.0 scheme one. Each further flow becomes the scheme `NAME#FLOW`. */
function oneFlowEach(schemes: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(schemes).flatMap(([name, scheme]): [string, Json | undefined][] => {
      const oauth = (scheme as JsonObject).oauth2SecurityScheme;
      const flows = isObject(oauth) && isObject(oauth.flows) ? Object.entries(oauth.flows) : [];
      if (flows.length < 2) return [[name, scheme]];
      return flows.map(([kind, flow], index) => [
        index === 0 ? name : `${name}#${kind}`,
        { oauth2SecurityScheme: { ...(oauth as JsonObject), flows: { [kind]: flow } } },
      ]);
    }),
  );
}
