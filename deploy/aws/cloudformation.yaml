AWSTemplateFormatVersion: "2010-09-09"
Description: Headrace's controller policy, and a queue that receives EC2 interruption events.

Parameters:
  ClusterName:
    Type: String
    Description: The value of --cluster-name. It also names the queue.
    AllowedPattern: "[A-Za-z0-9][A-Za-z0-9_-]{0,79}"
  NodeRoleArn:
    Type: String
    Description: The role that nodes run as. No other role can be passed to an instance.
    AllowedPattern: "arn:[a-z-]+:iam::[0-9]{12}:role/.+"

Resources:
  ControllerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      ManagedPolicyName: {"Fn::Sub": "HeadraceController-${ClusterName}"}
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadRegion
            Effect: Allow
            Action:
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
              - ec2:DescribeInstanceStatus
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeInstances
              - ec2:DescribeLaunchTemplates
              - ec2:DescribePlacementGroups
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
            Resource: "*"
            Condition:
              StringEquals: {"aws:RequestedRegion": {Ref: "AWS::Region"}}
          - Sid: ReadUnscopedLists
            Effect: Allow
            Action: [pricing:GetProducts, iam:ListInstanceProfiles]
            Resource: "*"
          - Sid: ReadPublicImageIds
            Effect: Allow
            Action: [ssm:GetParameter]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*"}
          - Sid: ReadCluster
            Effect: Allow
            Action: [eks:DescribeCluster]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"}
          - Sid: ReadZonalShifts
            Effect: Allow
            Action: [arc-zonal-shift:GetManagedResource]
            Resource: "*"
            Condition:
              StringEquals:
                "arc-zonal-shift:ResourceIdentifier":
                  "Fn::Sub": "arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}"
          - Sid: LaunchWithExistingResources
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource:
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}::image/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*"
          - Sid: UseAndDeleteOwnResources
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances, ec2:DeleteLaunchTemplate, ec2:TerminateInstances, ec2:GetConsoleOutput]
            Resource:
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*"
            Condition:
              StringEquals: {"aws:ResourceTag/eks:eks-cluster-name": {Ref: ClusterName}}
              StringLike: {"aws:ResourceTag/karpenter.sh/nodepool": "*"}
          - Sid: CreateOnlyWithOwnTags
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances, ec2:CreateLaunchTemplate]
            Resource:
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:fleet/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:launch-template/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*"
              - "Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:volume/*"
            Condition:
              StringEquals: {"aws:RequestTag/eks:eks-cluster-name": {Ref: ClusterName}}
              StringLike: {"aws:RequestTag/karpenter.sh/nodepool": "*"}
          - Sid: TagWhileCreating
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:*/*"}
            Condition:
              StringEquals:
                "aws:RequestTag/eks:eks-cluster-name": {Ref: ClusterName}
                "ec2:CreateAction": [CreateFleet, RunInstances, CreateLaunchTemplate]
          - Sid: NameOwnInstances
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*"}
            Condition:
              StringEquals: {"aws:ResourceTag/eks:eks-cluster-name": {Ref: ClusterName}}
              StringLike: {"aws:ResourceTag/karpenter.sh/nodepool": "*"}
              "ForAllValues:StringEquals": {"aws:TagKeys": [Name, karpenter.sh/nodeclaim, headrace.dev/cluster-uid]}
          - Sid: PassNodeRole
            Effect: Allow
            Action: [iam:PassRole]
            Resource: {Ref: NodeRoleArn}
            Condition:
              StringEquals: {"iam:PassedToService": [ec2.amazonaws.com, ec2.amazonaws.com.cn]}
          - Sid: ReadInstanceProfiles
            Effect: Allow
            Action: [iam:GetInstanceProfile]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*"}
          - Sid: ManageOwnInstanceProfiles
            Effect: Allow
            Action:
              - iam:AddRoleToInstanceProfile
              - iam:CreateInstanceProfile
              - iam:DeleteInstanceProfile
              - iam:RemoveRoleFromInstanceProfile
              - iam:TagInstanceProfile
            Resource:
              "Fn::Sub": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/karpenter/${AWS::Region}/${ClusterName}/*"
          - Sid: DeleteProfilesOfOlderKarpenter
            Effect: Allow
            Action: [iam:DeleteInstanceProfile, iam:RemoveRoleFromInstanceProfile]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/${ClusterName}_*"}
            Condition:
              StringEquals: {"aws:ResourceTag/eks:eks-cluster-name": {Ref: ClusterName}}
              StringLike: {"aws:ResourceTag/karpenter.k8s.aws/ec2nodeclass": "*"}
          - Sid: ReadInterruptions
            Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: {"Fn::GetAtt": [Queue, Arn]}

  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: {Ref: ClusterName}
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [{Ref: Queue}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A message can drain a node, so only these two rules may send one.
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: {"Fn::GetAtt": [Queue, Arn]}
            Condition:
              ArnEquals:
                "aws:SourceArn": [{"Fn::GetAtt": [InstanceEvents, Arn]}, {"Fn::GetAtt": [HealthEvents, Arn]}]
          - Effect: Deny
            Principal: "*"
            Action: "sqs:*"
            Resource: {"Fn::GetAtt": [Queue, Arn]}
            Condition:
              Bool: {"aws:SecureTransport": false}

  InstanceEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
          - EC2 Spot Instance Interruption Warning
      Targets: [{Id: queue, Arn: {"Fn::GetAtt": [Queue, Arn]}}]

  HealthEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
      Targets: [{Id: queue, Arn: {"Fn::GetAtt": [Queue, Arn]}}]

Outputs:
  PolicyArn:
    Description: Attach this to the controller's role.
    Value: {Ref: ControllerPolicy}
  InterruptionQueue:
    Description: The value for INTERRUPTION_QUEUE.
    Value: {"Fn::GetAtt": [Queue, QueueName]}
