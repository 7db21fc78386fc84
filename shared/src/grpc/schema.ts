/** The field numbers and types of `lf.a2a.v1` and of `google.rpc`'s error details, under their ProtoJSON names. */
import { type A2AMethod, ROLES, TASK_STATES } from '../a2a/index.ts';

export const SERVICE_PATH = '/lf.a2a.v1.A2AService/';

export const ENUMS: Readonly<Record<string, readonly string[]>> = { Role: ROLES, TaskState: TASK_STATES };

/** Each field is `NUMBER NAME TYPE`, and a string if it has no type. `TYPE[]` is a list, and `TYPE{}` a map from strings. */
const MESSAGES = {
  Part: '1 text, 2 raw bytes, 3 url, 4 data Value, 5 metadata Struct, 6 filename, 7 mediaType',
  Message: `1 messageId, 2 contextId, 3 taskId, 4 role Role, 5 parts Part[], 6 metadata Struct, 7 extensions string[],
    8 referenceTaskIds string[]`,
  Artifact: '1 artifactId, 2 name, 3 description, 4 parts Part[], 5 metadata Struct, 6 extensions string[]',
  TaskStatus: '1 state TaskState, 2 message Message, 3 timestamp Timestamp',
  Task: '1 id, 2 contextId, 3 status TaskStatus, 4 artifacts Artifact[], 5 history Message[], 6 metadata Struct',
  TaskStatusUpdateEvent: '1 taskId, 2 contextId, 3 status TaskStatus, 4 metadata Struct',
  TaskArtifactUpdateEvent:
    '1 taskId, 2 contextId, 3 artifact Artifact, 4 append bool, 5 lastChunk bool, 6 metadata Struct',
  AuthenticationInfo: '1 scheme, 2 credentials',
  TaskPushNotificationConfig: '1 tenant, 2 id, 3 taskId, 4 url, 5 token, 6 authentication AuthenticationInfo',

  SendMessageConfiguration: `1 acceptedOutputModes string[], 2 taskPushNotificationConfig TaskPushNotificationConfig,
    3 historyLength int32, 4 returnImmediately bool`,
  SendMessageRequest: '1 tenant, 2 message Message, 3 configuration SendMessageConfiguration, 4 metadata Struct',
  SendMessageResponse: '1 task Task, 2 message Message',
  StreamResponse: `1 task Task, 2 message Message, 3 statusUpdate TaskStatusUpdateEvent,
    4 artifactUpdate TaskArtifactUpdateEvent`,
  GetTaskRequest: '1 tenant, 2 id, 3 historyLength int32',
  ListTasksRequest: `1 tenant, 2 contextId, 3 status TaskState, 4 pageSize int32, 5 pageToken, 6 historyLength int32,
    7 statusTimestampAfter Timestamp, 8 includeArtifacts bool`,
  ListTasksResponse: '1 tasks Task[], 2 nextPageToken, 3 pageSize int32, 4 totalSize int32',
  CancelTaskRequest: '1 tenant, 2 id, 3 metadata Struct',
  SubscribeToTaskRequest: '1 tenant, 2 id',
  GetTaskPushNotificationConfigRequest: '1 tenant, 2 taskId, 3 id',
  DeleteTaskPushNotificationConfigRequest: '1 tenant, 2 taskId, 3 id',
  ListTaskPushNotificationConfigsRequest: '1 taskId, 2 pageSize int32, 3 pageToken, 4 tenant',
  ListTaskPushNotificationConfigsResponse: '1 configs TaskPushNotificationConfig[], 2 nextPageToken',
  GetExtendedAgentCardRequest: '1 tenant',
  Empty: '',

  AgentCard: `1 name, 2 description, 3 supportedInterfaces AgentInterface[], 4 provider AgentProvider, 5 version,
    6 documentationUrl, 7 capabilities AgentCapabilities, 8 securitySchemes SecurityScheme{},
    9 securityRequirements SecurityRequirement[], 10 defaultInputModes string[], 11 defaultOutputModes string[],
    12 skills AgentSkill[], 13 signatures AgentCardSignature[], 14 iconUrl`,
  AgentInterface: '1 url, 2 protocolBinding, 3 tenant, 4 protocolVersion',
  AgentProvider: '1 url, 2 organization',
  AgentCapabilities:
    '1 streaming bool, 2 pushNotifications bool, 3 extensions AgentExtension[], 4 extendedAgentCard bool',
  AgentExtension: '1 uri, 2 description, 3 required bool, 4 params Struct',
  AgentSkill: `1 id, 2 name, 3 description, 4 tags string[], 5 examples string[], 6 inputModes string[],
    7 outputModes string[], 8 securityRequirements SecurityRequirement[]`,
  AgentCardSignature: '1 protected, 2 signature, 3 header Struct',
  SecurityRequirement: '1 schemes StringList{}',
  StringList: '1 list string[]',
  SecurityScheme: `1 apiKeySecurityScheme APIKeySecurityScheme, 2 httpAuthSecurityScheme HTTPAuthSecurityScheme,
    3 oauth2SecurityScheme OAuth2SecurityScheme, 4 openIdConnectSecurityScheme OpenIdConnectSecurityScheme,
    5 mtlsSecurityScheme MutualTlsSecurityScheme`,
  APIKeySecurityScheme: '1 description, 2 location, 3 name',
  HTTPAuthSecurityScheme: '1 description, 2 scheme, 3 bearerFormat',
  OAuth2SecurityScheme: '1 description, 2 flows OAuthFlows, 3 oauth2MetadataUrl',
  OpenIdConnectSecurityScheme: '1 description, 2 openIdConnectUrl',
  MutualTlsSecurityScheme: '1 description',
  OAuthFlows: `1 authorizationCode AuthorizationCodeFlow, 2 clientCredentials TokenFlow, 3 implicit ImplicitFlow,
    4 password TokenFlow, 5 deviceCode DeviceCodeFlow`,
  AuthorizationCodeFlow: '1 authorizationUrl, 2 tokenUrl, 3 refreshUrl, 4 scopes string{}, 5 pkceRequired bool',
  TokenFlow: '1 tokenUrl, 2 refreshUrl, 3 scopes string{}',
  ImplicitFlow: '1 authorizationUrl, 2 refreshUrl, 3 scopes string{}',
  DeviceCodeFlow: '1 deviceAuthorizationUrl, 2 tokenUrl, 3 refreshUrl, 4 scopes string{}',

  Status: '1 code int32, 2 message, 3 details Any[]',
  Any: '1 typeUrl, 2 value bytes',
  ErrorInfo: '1 reason, 2 domain, 3 metadata string{}',
  RetryInfo: '1 retryDelay Duration',
  DebugInfo: '1 stackEntries string[], 2 detail',
  QuotaFailure: '1 violations QuotaViolation[]',
  QuotaViolation: '1 subject, 2 description',
  PreconditionFailure: '1 violations PreconditionViolation[]',
  PreconditionViolation: '1 type, 2 subject, 3 description',
  BadRequest: '1 fieldViolations FieldViolation[]',
  FieldViolation: '1 field, 2 description, 3 reason, 4 localizedMessage LocalizedMessage',
  RequestInfo: '1 requestId, 2 servingData',
  ResourceInfo: '1 resourceType, 2 resourceName, 3 owner, 4 description',
  Help: '1 links Link[]',
  Link: '1 description, 2 url',
  LocalizedMessage: '1 locale, 2 message',
};

export type MessageName = keyof typeof MESSAGES | 'Struct';

/** The request and the response of each operation. */
export const RPCS: Readonly<Record<A2AMethod, readonly [MessageName, MessageName]>> = {
  SendMessage: ['SendMessageRequest', 'SendMessageResponse'],
  SendStreamingMessage: ['SendMessageRequest', 'StreamResponse'],
  GetTask: ['GetTaskRequest', 'Task'],
  ListTasks: ['ListTasksRequest', 'ListTasksResponse'],
  CancelTask: ['CancelTaskRequest', 'Task'],
  SubscribeToTask: ['SubscribeToTaskRequest', 'StreamResponse'],
  CreateTaskPushNotificationConfig: ['TaskPushNotificationConfig', 'TaskPushNotificationConfig'],
  GetTaskPushNotificationConfig: ['GetTaskPushNotificationConfigRequest', 'TaskPushNotificationConfig'],
  ListTaskPushNotificationConfigs: [
    'ListTaskPushNotificationConfigsRequest',
    'ListTaskPushNotificationConfigsResponse',
  ],
  DeleteTaskPushNotificationConfig: ['DeleteTaskPushNotificationConfigRequest', 'Empty'],
  GetExtendedAgentCard: ['GetExtendedAgentCardRequest', 'AgentCard'],
};

export interface Field {
  readonly number: number;
  readonly name: string;
  readonly type: string;
  readonly shape: 'one' | 'list' | 'map';
}

function fieldOf(written: string): Field {
  const [number, name = '', type = 'string'] = written.trim().split(' ');
  const shape = type.endsWith('[]') ? 'list' : type.endsWith('{}') ? 'map' : 'one';
  return { number: Number(number), name, type: shape === 'one' ? type : type.slice(0, -2), shape };
}

export const FIELDS: ReadonlyMap<string, readonly Field[]> = new Map(
  Object.entries(MESSAGES).map(([name, fields]) => [name, fields ? fields.split(',').map(fieldOf) : []]),
);

/** The members of `google.protobuf.Value`. */
export const VALUE = { null: 1, number: 2, string: 3, bool: 4, struct: 5, list: 6 } as const;

/** What one field counts for toward a step, beside its bytes. */
export const FIELD_WORK = 64;

export const isVarint = (type: string): boolean => type === 'int32' || type === 'bool' || type in ENUMS;
